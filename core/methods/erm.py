"""Empirical risk minimization: cross-entropy on the pooled sources. The papers call it DeepAll."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch.nn.functional as F
from torch import nn

from unstyle.core.method import Batch, Group, Method, Phase, Task, Term
from unstyle.core.networks.classifier import Classifier, Output


class ERM(Method):
    replayable = True

    def __init__(self, task: Task, settings: Any) -> None:
        super().__init__(task, settings)
        self.network = self.build_network()
        self._groups = self.network.groups()
        self.replayable = self.replayable and self.network.replayable

    def build_network(self) -> Classifier:
        return Classifier(self.task)

    def groups(self) -> Mapping[str, Group]:
        return self._groups

    def phases(self, batches: Mapping[str, Batch], step: int) -> Iterator[Phase]:
        source = batches["source"]
        output = self.network(source)
        yield Phase(list(self.groups()), self.objective(source, output) | output.terms)

    def objective(self, source: Batch, output: Output) -> dict[str, Term]:
        """The terms on the network's output. Its own, such as SagNet's, join them."""
        assert source.labels is not None
        logits = output.logits[: len(source.labels)]
        return {"classification": Term(F.cross_entropy(logits, source.labels))}

    def deployed(self) -> nn.Module:
        return self.network.deployed()
