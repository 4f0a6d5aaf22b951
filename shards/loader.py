"""Batches for training and for scoring, prepared on a thread while the device computes."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unstyle.core.devices import RECORDING
from unstyle.core.method import Batch
from unstyle.core.preprocessing import Preprocessing
from unstyle.shards.augmentation import (
    AugmentOptions,
    ColourChanges,
    Sizes,
    centre_boxes,
    draw_augmentation,
)
from unstyle.shards.bank import Bank
from unstyle.shards.colour import to_network_input
from unstyle.shards.cropper import Cropper
from unstyle.shards.dataset import Rows, ShardSet
from unstyle.shards.order import Pool, batch_rows
from unstyle.shards.parallel import map_ahead
from unstyle.shards.prefetch import Prefetcher
from unstyle.shards.reduction import allowed_reductions
from unstyle.shards.torch_threads import discourage_spinning, work_alone

SCORING_BATCH = 64
_BATCHES_AHEAD = 2


@dataclass(frozen=True)
class Supply:
    """What one of a method's streams draws from."""

    pools: Sequence[Pool]  # one for each domain
    batch_size: int  # over all ranks
    labels: Rows | None  # in order, to be numbered from 0; None withholds every label
    random_domains: bool = False
    bank: Bank | None = None
    translations: int = 0  # of each image, from the bank


@dataclass(frozen=True)
class _Drawn:
    crops: Tensor
    changes: ColourChanges
    labels: Tensor | None
    domains: Tensor
    banked: Tensor | None  # [M, N, H, W, 3]


class Loader:
    """The share of rank `rank` among `ranks`. Close it to end its thread."""

    def __init__(
        self,
        data: ShardSet,
        cropper: Cropper,
        preprocessing: Preprocessing,
        *,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        self.data = data
        self.decoder = cropper.decoder
        self.device = cropper.decoder.device
        self.preprocessing = preprocessing
        self.rank, self.ranks = rank, ranks
        self._cropper = cropper
        self._prefetcher = Prefetcher(data)
        self._thread = ThreadPoolExecutor(1, "unstyle-loader", initializer=self._enter_device)

    def training_batches(
        self, supplies: Mapping[str, Supply], augment: AugmentOptions, seed: int, steps: range
    ) -> Iterator[dict[str, Batch]]:
        """A batch of each stream for each of `steps`, which count from 1."""

        def draw(step: int) -> dict[str, _Drawn]:
            with RECORDING:
                return {
                    name: self._draw(supply, augment, [seed, zlib.crc32(name.encode())], step)
                    for name, supply in supplies.items()
                }

        for drawn in map_ahead(self._thread, draw, steps, _BATCHES_AHEAD):
            # Colour stays on the caller's thread, where it uses the training's own thread pool.
            yield {name: self._finish(part) for name, part in drawn.items()}

    def scoring_batches(self, rows: Rows) -> Iterator[tuple[Tensor, Tensor]]:
        """Images and labels. Over all ranks, each of `rows` comes exactly once."""

        def crop(part: Rows) -> tuple[Tensor, Tensor]:
            sizes = self._sizes(part)
            boxes, size = centre_boxes(sizes, self.preprocessing), self.preprocessing.image_size
            crops = self._cropper.recurring_crop(self.data.read, part.tolist(), sizes, boxes, size)
            return crops, self._on_device(self.data.index["label"][part])

        own = self.own_rows(rows)
        parts = (own[start : start + SCORING_BATCH] for start in range(0, len(own), SCORING_BATCH))
        for crops, labels in map_ahead(self._thread, crop, parts, _BATCHES_AHEAD):
            yield to_network_input(crops, self.preprocessing), labels

    def own_rows(self, rows: Rows) -> Rows:
        """Those that `scoring_batches` gives this rank."""
        return rows[self.rank :: self.ranks]

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._prefetcher.close()

    def _draw(self, supply: Supply, augment: AugmentOptions, key: list[int], step: int) -> _Drawn:
        each = supply.batch_size // self.ranks
        share = slice(self.rank * each, (self.rank + 1) * each)
        pool_seed = key[0] if supply.random_domains else None
        rows, domains = batch_rows(supply.pools, key, step, supply.batch_size, share, pool_seed)
        if lead := _steps_to_look_ahead(supply):
            later = step + lead
            self._prefetcher.expect(
                batch_rows(supply.pools, key, later, supply.batch_size, share, pool_seed)[0]
            )
        sizes, size = self._sizes(rows), self.preprocessing.image_size
        random = np.random.default_rng([*key, step])
        boxes, changes = draw_augmentation(augment, random, sizes, supply.batch_size, share)
        labels = None
        if supply.labels is not None:
            labels = self._on_device(np.searchsorted(supply.labels, self.data.index["label"][rows]))
        banked = None
        if (bank := supply.bank) is not None:
            ranking = random.random((supply.batch_size, len(bank)))[share].argsort(1)
            keys = bank.keys(rows, ranking[:, : supply.translations].T)
            # A translation is of the whole image, squeezed into a square.
            squares = np.full_like(sizes, bank.image_size)
            same_boxes = (boxes * np.tile(squares / sizes, 2)).astype(np.float32)
            banked = torch.stack(
                [
                    self._cropper.crop(bank.read, own, squares, same_boxes, size)
                    for own in keys.tolist()
                ]
            )
        reductions = allowed_reductions(augment, sizes, size)
        return _Drawn(
            self._cropper.crop(self.data.read, rows.tolist(), sizes, boxes, size, reductions),
            changes,
            labels,
            self._on_device(domains),
            banked,
        )

    def _finish(self, drawn: _Drawn) -> Batch:
        images = to_network_input(drawn.crops, self.preprocessing, drawn.changes)
        banked = drawn.banked
        if banked is not None:
            flat = to_network_input(banked.flatten(0, 1), self.preprocessing)
            banked = flat.unflatten(0, banked.shape[:2])
        return Batch(images, drawn.labels, drawn.domains, banked)

    def _sizes(self, rows: Rows) -> Sizes:
        samples = self.data.index[rows]
        return np.stack([samples["height"], samples["width"]], axis=1).astype(np.int64)

    def _on_device(self, integers: np.ndarray) -> Tensor:
        return torch.from_numpy(integers.astype(np.int64)).to(self.device, non_blocking=True)

    def _enter_device(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        discourage_spinning()
        work_alone()


def _steps_to_look_ahead(supply: Supply) -> int:
    """Half the life of a window of shards, which leaves that long to fetch the next."""
    images = [
        len(pool) * pool.window // len(pool.shard_starts)
        for pool in supply.pools
        if pool.window and pool.shard_starts is not None
    ]
    domains = 1 if supply.random_domains else len(supply.pools)
    return min(images, default=0) * domains // supply.batch_size // 2
