"""DIR: an image and its translations should get the same prediction.

From "Latent Feature Disentanglement for Visual Domain Generalization", equations 3 to 8.
"""

from dataclasses import dataclass

from unstyle.core.method import Batch, Term
from unstyle.core.methods.sagnet import OptionalSagNet, OptionalSagNetSettings
from unstyle.core.networks.classifier import Output
from unstyle.core.options import TranslationOptions, bounded


@dataclass(frozen=True)
class DIRSettings(TranslationOptions, OptionalSagNetSettings):
    lambda_reg: float = bounded(1.0, ge=0)

    @property
    def uses_translations(self) -> bool:
        return self.lambda_reg > 0


class DIR(OptionalSagNet):
    Settings = DIRSettings
    replayable = True

    def objective(self, source: Batch, output: Output) -> dict[str, Term]:
        terms = super().objective(source, output)
        if self.settings.uses_translations:
            views = self.task.translations(source)
            theirs = self.network.classify(views.flatten(0, 1)).unflatten(0, views.shape[:2])
            gaps = output.logits.float().softmax(1) - theirs.float().softmax(2)
            terms["invariance"] = Term(self.settings.lambda_reg * gaps.abs().sum(2).mean())
        return terms
