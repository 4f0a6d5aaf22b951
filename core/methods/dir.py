"""DIR: an image and its translations should get the same prediction.

From "Latent Feature Disentanglement for Visual Domain Generalization", equations 3 to 8.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch.nn.functional as F

from unstyle.core.method import Batch, Phase, Term
from unstyle.core.methods.sagnet import OptionalSagNet, OptionalSagNetSettings
from unstyle.core.options import TranslationOptions, bounded


@dataclass(frozen=True)
class DIRSettings(TranslationOptions, OptionalSagNetSettings):
    lambda_reg: float = bounded(1.0, ge=0)

    @property
    def uses_translations(self) -> bool:
        return self.lambda_reg > 0


class DIR(OptionalSagNet):
    Settings = DIRSettings

    def phases(self, batches: Mapping[str, Batch], step: int) -> Iterator[Phase]:
        source = batches["source"]
        assert source.labels is not None
        output = self.network(source)
        terms = {"classification": Term(F.cross_entropy(output.logits, source.labels))}
        if self.settings.uses_translations:
            views = self.task.translations(source)
            theirs = self.network.classify(views.flatten(0, 1)).unflatten(0, views.shape[:2])
            gaps = output.logits.float().softmax(1) - theirs.float().softmax(2)
            terms["invariance"] = Term(self.settings.lambda_reg * gaps.abs().sum(2).mean())
        yield Phase(list(self.groups()), terms | output.terms)
