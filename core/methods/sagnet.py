"""SagNet: Nam et al., "Reducing Domain Gap by Reducing Style Bias", CVPR 2021.

SagNet changes the network and adds two terms. The objective on the logits is ERM's here, and any
other objective can take its place. Equation numbers are the paper's.
"""

from copy import deepcopy
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unstyle.core.method import Batch, Group, Task, Term
from unstyle.core.methods.erm import ERM
from unstyle.core.networks.classifier import Classifier, Head, Output
from unstyle.core.options import Options, bounded

_EPSILON = 1e-5


@dataclass(frozen=True)
class SagNetSettings(Options):
    stage: int = bounded(3, ge=1, le=4)
    content_biased: bool = True
    lambda_adv: float = bounded(0.1, ge=0)
    clip_adv: float = bounded(0.1, gt=0)


def separate_style(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's centred features, and its style: a mean and a deviation (equations 1, 2).

    The content is the first over the last. Callers divide their own small factor instead.
    """
    features = features.float()
    mean = features.mean((2, 3), keepdim=True)
    centred = features - mean
    length = torch.linalg.vector_norm(centred, dim=(2, 3), keepdim=True)
    deviation = (length.square() / features.shape[2:].numel() + _EPSILON).sqrt()
    return centred, mean, deviation


class StyleAgnosticClassifier(Classifier):
    """A classifier that trains on randomized styles, against a network that reads only style."""

    def __init__(self, task: Task, settings: SagNetSettings) -> None:
        super().__init__(task)
        self.settings = settings
        self.style_network: nn.Module | None = None
        if settings.lambda_adv:
            later_stages = deepcopy(self.stages[settings.stage :])
            self.style_network = nn.Sequential(later_stages, Head(self.head.fc.in_features, task))

    def forward(self, batch: Batch) -> Output:
        features = self.stages[: self.settings.stage](batch.images)
        centred, mean, deviation = separate_style(features)
        other = torch.randperm(len(features), device=features.device)

        if self.settings.content_biased:  # equations 3 to 5
            alpha = torch.rand(len(features), 1, 1, 1, device=features.device)
            mixed_mean = mean[other].lerp(mean, alpha)
            mixed_deviation = deviation[other].lerp(deviation, alpha)
            features = mixed_mean.addcmul(centred, mixed_deviation / deviation).to(features.dtype)
        last_map = self.stages[self.settings.stage :](features)
        logits = self.head(last_map)
        if self.style_network is None:
            return Output(logits, last_map=last_map)

        # Equation 7. The borrowed content passes no gradient back.
        own_style = mean.addcmul(centred.detach()[other], deviation / deviation.detach()[other])
        guess = self.style_network(own_style.to(features.dtype)).float().log_softmax(1)
        confusion = -self.settings.lambda_adv * guess.mean()  # equation 9
        terms = {"adversarial": Term(confusion, only=["affine"], clip=self.settings.clip_adv)}
        if batch.labels is not None:
            terms["style"] = Term(F.nll_loss(guess, batch.labels), only=["style"])  # equation 8
        return Output(logits, terms, last_map)

    def groups(self) -> dict[str, Group]:
        if self.style_network is None:
            return super().groups()
        affine = [
            parameter
            for layer in self.stages[: self.settings.stage].modules()
            if isinstance(layer, nn.BatchNorm2d)
            for parameter in layer.parameters()
        ]
        style = list(self.style_network.parameters())
        taken = {*affine, *style}
        # The authors step the affine parameters with two optimizers. Momentum is linear, so one
        # does the same if it applies the weight decay of both.
        decayed_twice = replace(self.optimizer, weight_decay=2 * self.optimizer.weight_decay)
        return {
            "classifier": Group([p for p in self.parameters() if p not in taken], self.optimizer),
            "affine": Group(affine, decayed_twice),
            "style": Group(style, self.optimizer),
        }


class SagNet(ERM):
    Settings = SagNetSettings

    def build_network(self) -> Classifier:
        return StyleAgnosticClassifier(self.task, self.settings)


@dataclass(frozen=True)
class OptionalSagNetSettings(SagNetSettings):
    sagnet: bool = False


class OptionalSagNet(ERM):
    """The base of objectives that `method.sagnet=true` moves onto SagNet's network."""

    def build_network(self) -> Classifier:
        if self.settings.sagnet:
            return StyleAgnosticClassifier(self.task, self.settings)
        return super().build_network()
