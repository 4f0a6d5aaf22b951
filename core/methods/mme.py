"""MME: Saito et al., "Semi-supervised Domain Adaptation via Minimax Entropy", ICCV 2019."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from unstyle.core.method import Batch, Phase, Term
from unstyle.core.methods.adaptation import (
    Adaptation,
    ShotSettings,
    SourceAndTarget,
    entropy,
    reverse_gradient,
)
from unstyle.core.options import bounded


@dataclass(frozen=True)
class MMESettings(ShotSettings):
    lambda_entropy: float = bounded(0.1, ge=0)


class MME(Adaptation):
    """After S+T's update, the head raises unlabelled images' entropy and the features lower it."""

    Settings = MMESettings
    replayable = True
    streams = SourceAndTarget.streams

    def phases(self, batches: Mapping[str, Batch], step: int) -> Iterator[Phase]:
        yield from super().phases({name: batches[name] for name in ("source", "shots")}, step)
        output = self.network(batches["target"])
        logits = self.network.head.logits(reverse_gradient(output.features))
        doubt = entropy(logits.float().log_softmax(1)).mean()
        terms = {f"unlabelled_{name}": term for name, term in output.terms.items()}
        terms["entropy"] = Term(-self.settings.lambda_entropy * doubt)
        yield Phase([name for name in self.groups() if name != "style"], terms)
