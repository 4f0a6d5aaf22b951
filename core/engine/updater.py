"""Stepping one group of parameters in one process."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from unstyle.core.engine.gradients import Carrier
from unstyle.core.method import Group


class Updater:
    """A group's optimizer. Its state goes in and out as whole tensors, however it is held."""

    def __init__(
        self, group: Group, names: Mapping[nn.Parameter, str], replayed: bool = False
    ) -> None:
        self.parameters = list(group.parameters)
        self.names = [names[parameter] for parameter in self.parameters]
        options, of_backbone = group.optimizer, set(group.of_backbone)
        by_share: dict[float, list[nn.Parameter]] = {}
        for parameter in self.parameters:
            share = options.backbone_share if parameter in of_backbone else 1.0
            by_share.setdefault(share, []).append(parameter)
        self._shares = list(by_share)
        parts = [
            # A number would be recorded with the step. A tensor is read at each replay.
            {"params": own, "lr": own[0].new_zeros(()) if replayed else 0.0}
            for own in by_share.values()
        ]
        self.optimizer: torch.optim.Optimizer
        if options.name == "sgd":
            self.optimizer = torch.optim.SGD(
                parts,
                momentum=options.momentum,
                weight_decay=options.weight_decay,
                nesterov=options.nesterov and options.momentum > 0,
                fused=True,
            )
        else:
            self.optimizer = torch.optim.Adam(
                parts,
                betas=(options.momentum, options.beta2),
                weight_decay=options.weight_decay,
                capturable=replayed,
                fused=True,
            )

    def set_rate(self, rate: float) -> None:
        for part, share in zip(self.optimizer.param_groups, self._shares, strict=True):
            if isinstance(part["lr"], Tensor):
                part["lr"].fill_(rate * share)
            else:
                part["lr"] = rate * share

    def update(self, gradients: list[Tensor]) -> None:
        """Take one step. This empties `gradients`."""
        self._step(Carrier.apply(gradients, *self.parameters))

    def state(self) -> dict[str, Tensor]:
        """Moments as `KEY/PARAMETER`, and Adam's count of updates as `step`."""
        state = {}
        for key, value in next(iter(self.optimizer.state.values()), {}).items():
            if key == "step":
                state[key] = value
            elif value is not None:
                for name, parameter in zip(self.names, self.parameters, strict=True):
                    state[f"{key}/{name}"] = self._get_moment(parameter, key)
        return state

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        if not state:
            return
        # Optimizers make their state on the first step. At a rate of zero, that moves nothing.
        self.set_rate(0.0)
        self.update([torch.zeros_like(parameter) for parameter in self.parameters])
        parameters = dict(zip(self.names, self.parameters, strict=True))
        for entry, value in state.items():
            key, _, name = entry.partition("/")
            if key == "step":
                for held in self.optimizer.state.values():
                    held[key].copy_(value)
            else:
                self._set_moment(parameters[name], key, value.to(parameters[name].device))

    def close(self) -> None:
        """Release whatever ties the parameters to this updater."""

    def _step(self, carrier: Tensor) -> None:
        carrier.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _get_moment(self, parameter: nn.Parameter, key: str) -> Tensor:
        return self.optimizer.state[parameter][key]

    def _set_moment(self, parameter: nn.Parameter, key: str, value: Tensor) -> None:
        self.optimizer.state[parameter][key].copy_(value)
