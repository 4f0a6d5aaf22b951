"""JiGen: Carlucci et al., "Domain Generalization by Solving Jigsaw Puzzles", CVPR 2019."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, permutations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unstyle.core.method import Batch, Group, Phase, Task, Term
from unstyle.core.methods.erm import ERM
from unstyle.core.options import Options, bounded
from unstyle.core.preprocessing import Preprocessing

_SIDE = 3
_TILES = _SIDE**2
_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class JiGenSettings(Options):
    lambda_jigsaw: float = bounded(0.7, ge=0)
    shuffles: int = bounded(30, ge=1, le=1000)
    whole_share: float = bounded(0.9, ge=0, le=1)
    grey_tiles: float = bounded(0.1, ge=0, le=1)
    classify_shuffled: bool = True


@cache
def tile_orders(shuffles: int) -> list[list[int]]:
    """The whole image's, and then shuffles that each share the fewest places with those before."""
    every = np.fromiter(chain.from_iterable(permutations(range(_TILES))), np.int8)
    by_place = every.reshape(-1, _TILES).T.copy()
    orders, likeness = [list(range(_TILES))], np.zeros(by_place.shape[1])
    for _ in range(shuffles):
        shared = (by_place == np.array(orders[-1], np.int8)[:, None]).sum(0, np.int8)
        likeness += np.where(shared == _TILES, np.inf, shared**2)  # squared, to avoid near twins
        orders.append(by_place[:, likeness.argmin()].tolist())
    return orders


class JiGen(ERM):
    """A second head tells how an image's tiles were shuffled."""

    Settings = JiGenSettings
    replayable = True
    orders: Tensor
    colours: Tensor

    def __init__(self, task: Task, settings: JiGenSettings) -> None:
        super().__init__(task, settings)
        self.solver = nn.Linear(self.network.width, settings.shuffles + 1)
        view = self.network.backbone.view(Preprocessing(task.image_size, None))
        self.register_buffer("orders", torch.tensor(tile_orders(settings.shuffles)))
        self.register_buffer("colours", torch.tensor([view.mean, view.std, _LUMA]))

    def groups(self) -> Mapping[str, Group]:
        solver = Group([*self.solver.parameters()], self.task.optimizer)
        return {**super().groups(), "solver": solver}

    def phases(self, batches: Mapping[str, Batch], step: int) -> Iterator[Phase]:
        source = batches["source"]
        assert source.labels is not None
        is_whole = torch.rand_like(source.labels, dtype=torch.float32) < self.settings.whole_share
        puzzles = torch.randint_like(source.labels, len(self.orders)).masked_fill(is_whole, 0)
        output = self.network(replace(source, images=self._shuffled(source.images, puzzles)))
        losses = F.cross_entropy(output.logits, source.labels, reduction="none")
        classification = losses.mean()
        if not self.settings.classify_shuffled:
            ordered = (puzzles == 0).float()
            share = self.task.whole(ordered).mean().clamp(min=torch.finfo().eps)
            classification = (losses * ordered).mean() / share
        jigsaw = F.cross_entropy(self.solver(output.features), puzzles)
        terms = {
            "classification": Term(classification),
            "jigsaw": Term(self.settings.lambda_jigsaw * jigsaw),
        }
        yield Phase(list(self.groups()), terms | output.terms)

    def _shuffled(self, images: Tensor, puzzles: Tensor) -> Tensor:
        """Pixels that the tiles leave over, at the right and the bottom, stay in place."""
        images, tile = images.clone(), images.shape[-1] // _SIDE
        board = images[..., : _SIDE * tile, : _SIDE * tile].unflatten(3, (_SIDE, tile))
        grid = board.unflatten(2, (_SIDE, tile)).permute(0, 2, 4, 3, 5, 1)  # colour comes last
        order, own = self.orders[puzzles], torch.arange(len(images), device=images.device)
        tiles = grid[own[:, None], order // _SIDE, order % _SIDE]
        mean, deviation, luma = self.colours
        grey = ((mean.addcmul(tiles, deviation) * luma).sum(-1, keepdim=True) - mean) / deviation
        is_grey = torch.rand(*order.shape, 1, 1, 1, device=images.device) < self.settings.grey_tiles
        grid.copy_(grey.where(is_grey, tiles).unflatten(1, (_SIDE, _SIDE)))
        return images
