"""From a phase's terms to one gradient for each parameter."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from unstyle.core.method import Group, Phase
from unstyle.core.ranks import Ranks


def phase_gradients(
    phase: Phase, groups: Mapping[str, Group], ranks: Ranks
) -> dict[str, list[Tensor]]:
    """This rank's gradients for each group of the phase.

    A backward pass computes only what its own parameters need. Every parameter gets a gradient,
    if only of zeros, because ZeRO silently corrupts the weights when one rank lacks one.
    """
    totals: dict[nn.Parameter, Tensor] = {}
    passes = _backward_passes(phase)
    for number, (loss, reach, clip) in enumerate(passes, start=1):
        parameters = [parameter for name in reach for parameter in groups[name].parameters]
        found = torch.autograd.grad(
            loss,
            parameters,
            retain_graph=number < len(passes),
            allow_unused=True,
            materialize_grads=clip is not None,
        )
        gradients = found if clip is None else _clipped(ranks.mean(found), clip)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None:
                earlier = totals.get(parameter)
                totals[parameter] = gradient if earlier is None else earlier + gradient
    return {
        name: [totals[p] if p in totals else torch.zeros_like(p) for p in groups[name].parameters]
        for name in phase.groups
    }


def _backward_passes(phase: Phase) -> list[tuple[Tensor, tuple[str, ...], float | None]]:
    """Unclipped terms that reach the same groups share a pass."""
    clipped: list[tuple[Tensor, tuple[str, ...], float | None]] = []
    shared: dict[tuple[str, ...], Tensor] = {}
    for term in phase.terms.values():
        reach = tuple(phase.groups if term.only is None else term.only)
        if term.clip is not None:
            clipped.append((term.loss, reach, term.clip))
        else:
            shared[reach] = shared[reach] + term.loss if reach in shared else term.loss
    # The widest goes last, since only the last pass frees activations as it goes.
    return clipped + [(shared[reach], reach, None) for reach in sorted(shared, key=len)]


def _clipped(gradients: list[Tensor], limit: float) -> list[Tensor]:
    norm = nn.utils.get_total_norm(gradients)
    return list(torch._foreach_mul(gradients, (limit / (norm + 1e-6)).clamp(max=1)))


class Carrier(torch.autograd.Function):
    """A scalar whose gradients are given: DeepSpeed accepts them only from a backward pass."""

    @staticmethod
    def forward(ctx: Any, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return parameters[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        # Emptying the list lets autograd adopt each tensor as `.grad` instead of copying it.
        gradients = tuple(ctx.gradients)
        ctx.gradients.clear()
        return None, *gradients
