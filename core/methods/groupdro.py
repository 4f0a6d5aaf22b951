"""GroupDRO: Algorithm 1 of Sagawa et al. (arXiv:1911.08731), with the sources as groups."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unstyle.core.method import Batch, Task, Term
from unstyle.core.methods.by_domain import domain_losses
from unstyle.core.methods.sagnet import OptionalSagNet, OptionalSagNetSettings
from unstyle.core.networks.classifier import Output
from unstyle.core.options import bounded


@dataclass(frozen=True)
class GroupDROSettings(OptionalSagNetSettings):
    eta: float = bounded(0.01, ge=0)


class GroupDRO(OptionalSagNet):
    """Each domain's weight grows exponentially with its losses so far."""

    Settings = GroupDROSettings
    replayable = True
    log_weights: Tensor

    def __init__(self, task: Task, settings: GroupDROSettings) -> None:
        super().__init__(task, settings)
        self.register_buffer("log_weights", torch.zeros(task.domains, dtype=torch.float64))

    def objective(self, source: Batch, output: Output) -> dict[str, Term]:
        losses = domain_losses(self.task, source, self.task.whole(output.logits))
        self.log_weights += self.settings.eta * losses.detach()
        return {"classification": Term(self.log_weights.softmax(0) @ losses)}
