"""Which samples make up a step's batch: a pure function of the seed and the step."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unstyle.shards.dataset import Rows

Words = NDArray[np.uint64]

_ROUNDS = 6


def batch_rows(
    pools: Sequence[Rows],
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
        epochs, places = np.divmod(positions[own], len(pool))
        rows[own] = pool[permute(places, len(pool), [*key, origin], epochs)]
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
