"""SWAD: Cha et al., "Domain Generalization by Seeking Flat Minima", NeurIPS 2021.

The weights of every step are averaged, over the valley of the validation loss.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from statistics import fmean
from typing import Self

import torch
from torch import Tensor, nn

from unstyle.core.engine import section, stored_copy
from unstyle.core.options import SWADOptions


@dataclass(frozen=True)
class _Stretch:
    """The steps from `first` to `last`: their weights' sums, and their validations' losses."""

    first: int
    last: int
    losses: list[float]
    sums: Mapping[str, Tensor]

    def __add__(self, later: Self) -> Self:
        sums = {name: own + later.sums[name] for name, own in self.sums.items()}
        return type(self)(self.first, later.last, self.losses + later.losses, sums)


class ValleyAverage:
    """Until the valley begins, it holds a stretch for each validation since the lowest loss.
    From then on, it holds the valley, and any stretch since that has stayed above it."""

    def __init__(self, options: SWADOptions, state: Mapping[str, Tensor]) -> None:
        self._options = options
        self._open = section(state, "open")  # sums since the last validation
        self._stretches: list[_Stretch] = []
        while own := section(state, str(len(self._stretches))):
            first, last, *losses = own["facts"].tolist()
            self._stretches.append(_Stretch(int(first), int(last), losses, section(own, "sums")))

    @torch.no_grad()
    def add_step(self, deployed: nn.Module) -> None:
        if self._has_ended:
            return
        weights = dict(deployed.named_parameters())
        if not self._open:
            self._open = {name: weight.clone() for name, weight in weights.items()}
            return
        self._open = {name: self._open[name].to(own.device) for name, own in weights.items()}
        torch._foreach_add_(list(self._open.values()), list(weights.values()))

    def add_validation(self, step: int, weights: Mapping[str, Tensor], loss: float) -> None:
        """BatchNorm's statistics are running means already, and are sampled from `weights`."""
        if self._has_ended:
            return
        first = self._stretches[-1].last + 1 if self._stretches else 1
        sums = {n: (step - first + 1) * t for n, t in weights.items() if t.is_floating_point()}
        sums |= {name: stored_copy(own) for name, own in self._open.items()}
        has_begun, self._open = self._has_begun, {}
        held = [*self._stretches, _Stretch(first, step, [loss], sums)]
        if has_begun:
            floor = fmean(held[0].losses[: self._options.patience])
            is_above = loss > floor * (1 + self._options.tolerance)
            held = [held[0], reduce(add, held[1:])] if is_above else [reduce(add, held)]
        else:
            held = held[-1:] if loss < held[0].losses[0] else held
            held = [reduce(add, held)] if len(held) == self._options.patience else held
        self._stretches = held

    def average(self) -> tuple[int, int, dict[str, Tensor]]:
        """The first and last step, and their mean. If no valley has begun, from the lowest loss."""
        whole = self._stretches[0] if self._has_begun else reduce(add, self._stretches)
        count = whole.last - whole.first + 1
        return whole.first, whole.last, {name: own / count for name, own in whole.sums.items()}

    def state(self) -> dict[str, Tensor]:
        state = {f"open/{name}": stored_copy(own) for name, own in self._open.items()}
        for number, own in enumerate(self._stretches):
            facts = [own.first, own.last, *own.losses]
            state[f"{number}/facts"] = torch.tensor(facts, dtype=torch.float64)
            state |= {f"{number}/sums/{name}": tensor for name, tensor in own.sums.items()}
        return state

    @property
    def _has_begun(self) -> bool:
        return any(len(own.losses) >= self._options.patience for own in self._stretches[:1])

    @property
    def _has_ended(self) -> bool:
        above = self._stretches[1:] if self._has_begun else []
        return any(len(own.losses) >= self._options.end_patience for own in above)
