"""MTL: Blanchard et al., "Domain Generalization by Marginal Transfer Learning", JMLR 2021."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unstyle.core.errors import InputError
from unstyle.core.method import Batch, Group, Task, Term
from unstyle.core.methods.by_domain import averaging, domain_losses
from unstyle.core.methods.sagnet import OptionalSagNet, OptionalSagNetSettings
from unstyle.core.networks.classifier import Output
from unstyle.core.options import bounded


@dataclass(frozen=True)
class MTLSettings(OptionalSagNetSettings):
    batch_share: float = bounded(0.99, gt=0, le=1)


class MTL(OptionalSagNet):
    """The head also reads the mean feature of an image's domain."""

    Settings = MTLSettings
    replayable = True
    embeddings: Tensor

    def __init__(self, task: Task, settings: MTLSettings) -> None:
        super().__init__(task, settings)
        if task.head == "cosine":
            raise InputError("mtl's embedding becomes a bias, which head=cosine lacks; remove that")
        width = self.network.width
        self.context = nn.Linear(width, task.classes, bias=False)
        self.register_buffer("embeddings", torch.zeros(task.domains, width))

    def groups(self) -> Mapping[str, Group]:
        return {
            **super().groups(),
            "context": Group([*self.context.parameters()], self.task.optimizer),
        }

    def objective(self, source: Batch, output: Output) -> dict[str, Term]:
        whole = self.task.whole
        means = averaging(self.task, source) @ whole(output.features).double()
        embeddings = self.embeddings.clone().lerp(means.float(), self.settings.batch_share)
        self.embeddings.copy_(embeddings.detach())
        logits = whole(output.logits) + self.context(embeddings)[whole(source.domains)]
        return {"classification": Term(domain_losses(self.task, source, logits).mean())}

    @torch.no_grad()
    def deployed(self) -> nn.Module:
        """With the sources' mean embedding, so that no prediction depends on its batch."""
        fc = deepcopy(self.network.head.fc)
        fc.bias.add_(self.context(self.embeddings.mean(0)))
        return self.network.deployed(fc)
