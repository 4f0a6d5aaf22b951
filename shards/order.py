"""Which samples make up a step's batch: a pure function of the seed and the step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unstyle.shards.dataset import Rows, ShardSet

Words = NDArray[np.uint64]

_ROUNDS = 6


@dataclass(frozen=True)
class Pool:
    """A domain's rows. With `window`, only that many of their shards are in use at a time."""

    rows: Rows
    window: int | None = None
    shard_starts: Rows | None = None  # places in `rows`

    def __len__(self) -> int:
        return len(self.rows)

    def at(self, positions: Rows, key: Sequence[int]) -> Rows:
        """The rows at these positions of an endless stream of shuffled epochs."""
        epochs, places = np.divmod(positions, len(self))
        if self.window is None:
            return self.rows[permute(places, len(self), key, epochs)]
        for epoch in np.unique(epochs).tolist():
            own = epochs == epoch
            places[own] = self._by_windows(places[own], [*key, epoch])
        return self.rows[places]

    def _by_windows(self, places: Rows, key: Sequence[int]) -> Rows:
        """Shuffle the shards, and then the images within each `window` of them."""
        assert self.shard_starts is not None
        count = len(self.shard_starts)
        shards = permute(np.arange(count), count, key)
        sizes = np.diff(self.shard_starts, append=len(self))[shards]
        starts = sizes.cumsum() - sizes
        bounds = np.append(starts[:: self.window], len(self))
        windows = np.searchsorted(bounds, places, side="right") - 1
        for window in np.unique(windows).tolist():
            own, (first, end) = windows == window, bounds[window : window + 2].tolist()
            places[own] = first + permute(places[own] - first, end - first, [*key, window])
        turns = np.searchsorted(starts, places, side="right") - 1
        return self.shard_starts[shards[turns]] + places - starts[turns]


def pool_of(data: ShardSet, rows: Rows, window: int | None = None) -> Pool:
    if window is None:
        return Pool(rows)
    return Pool(rows, window, np.unique(data.index["shard"][rows], return_index=True)[1])


def batch_rows(
    pools: Sequence[Pool],
    key: Sequence[int],
    step: int,
    batch_size: int,
    share: slice,
    pool_seed: int | None = None,
) -> tuple[Rows, Rows]:
    """The rows, and the pools they come from, of `share` of the global batch of `step` (from 1).

    The pools take turns, so any run of a batch is balanced to within one image. Each pool is
    read whole, in a new order, before any of its images comes again. With `pool_seed`, each
    image's pool is drawn at random instead, the same for every `key`.
    """
    slots = np.arange((step - 1) * batch_size, step * batch_size)[share]
    positions, origins = np.divmod(slots, len(pools))
    if pool_seed is not None:
        random = np.random.default_rng([pool_seed, step, len(pools)])
        positions, origins = slots, random.integers(len(pools), size=batch_size)[share]
    rows = np.empty_like(slots)
    for origin, pool in enumerate(pools):
        own = origins == origin
        rows[own] = pool.at(positions[own], [*key, origin])
    return rows, origins


def permute(places: Rows, size: int, key: Sequence[int], epochs: Rows | int = 0) -> Rows:
    """Where a random permutation of `range(size)`, one for each key and epoch, sends `places`.

    A Feistel network computes single entries, so neither a step nor a resume costs more on
    more data. It permutes a power of four, and is repeated on the values that land past `size`.
    """
    keys = np.broadcast_to(epochs, places.shape).astype(np.uint64)
    for word in key:
        keys = _mix(_mix(keys) + np.uint64(word))
    half = max(2, ((size - 1).bit_length() + 1) // 2)
    mask = (1 << half) - 1
    values = places.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & mask
        for turn in range(_ROUNDS):
            left, right = right, left ^ (_mix(keys[pending] + right * _ROUNDS + turn) & mask)
        values[pending] = left << half | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


def _mix(words: Words) -> Words:
    """SplitMix64's hash."""
    words = words + 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ words >> np.uint64(shift)) * factor
    return words ^ words >> np.uint64(31)
