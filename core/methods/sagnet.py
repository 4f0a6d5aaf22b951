"""SagNet: Nam et al., "Reducing Domain Gap by Reducing Style Bias", CVPR 2021.

SagNet changes the network and adds two terms. The objective on the logits is ERM's here, and any
other objective can take its place. Equation numbers are the paper's.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import nn

from unstyle.core.method import Batch, Group, Task, Term
from unstyle.core.methods.erm import ERM
from unstyle.core.networks.classifier import Classifier, Output
from unstyle.core.networks.stages import affine_parameters, with_affine
from unstyle.core.networks.styles import Styler
from unstyle.core.options import Options, bounded


@dataclass(frozen=True)
class SagNetSettings(Options):
    stage: int = bounded(3, ge=1, le=4)
    content_biased: bool = True
    lambda_adv: float = bounded(0.1, ge=0)
    clip_adv: float = bounded(0.1, gt=0)


class StyleAgnosticClassifier(Classifier):
    """A classifier that trains on randomized styles, against a network that reads only style."""

    def __init__(self, task: Task, settings: SagNetSettings, lambda_unl: float = 0.0) -> None:
        super().__init__(task)
        self.require_split("SagNet", settings.stage)
        self.settings, self.lambda_unl = settings, lambda_unl
        self.early, self.late = slice(settings.stage), slice(settings.stage, None)
        self.styler = Styler()
        self.style_network: nn.Module | None = None
        if settings.lambda_adv:
            later_stages, neck = deepcopy((self.stages[self.late], self.head.neck))
            self.style_network = nn.Sequential(later_stages, self.new_head(neck))
            for number in range(settings.stage):
                self.stages[number] = with_affine(self.stages[number])

    def forward(self, batch: Batch) -> Output:
        maps = self.maps(batch.images, self.early)
        features = mixed = maps[-1]
        style = self.styler.measure(features)  # equations 1 and 2
        other = torch.randperm(len(features), device=features.device)
        if self.settings.content_biased:  # equations 3 to 5
            alpha = torch.rand(len(features), 1, 1, 1, device=features.device)
            mixed = self.styler.impose(features, style, style.mixed(other, alpha))
        output = self.answer(batch, maps + self.maps(mixed, self.late))

        terms, labelled = {}, 0 if batch.labels is None else len(batch.labels)
        if self.style_network is not None:
            # Equation 7. The borrowed content passes no gradient back.
            own_style = self.styler.impose(features.detach()[other], style.of(other), style)
            guess = self.style_network(own_style).float().log_softmax(1)
            confusion = -self.settings.lambda_adv * guess.mean()  # equation 9
            terms["adversarial"] = Term(confusion, only=["affine"], clip=self.settings.clip_adv)
            if batch.labels is not None:  # equation 8
                terms["style"] = Term(F.nll_loss(guess[:labelled], batch.labels), only=["style"])
        if self.lambda_unl and self.settings.content_biased and labelled < len(features):
            # Of the whole batch, so that BatchNorm's statistics are no part of the gap.
            plain = self.head(self.stages[self.late](features))[labelled:]
            gaps = output.logits[labelled:].float().softmax(1) - plain.float().softmax(1)
            terms["consistency"] = Term(self.lambda_unl * gaps.square().sum(1).mean())  # 10
        return replace(output, terms=output.terms | terms)

    def groups(self) -> dict[str, Group]:
        groups = super().groups()
        if self.style_network is None:
            return groups
        affine, optimizer = affine_parameters(self.stages[self.early]), self.task.optimizer
        taken = set(affine)
        # The authors step the affine parameters with two optimizers. Momentum is linear, so one
        # does the same if it applies the weight decay of both.
        decayed_twice = replace(optimizer, weight_decay=2 * optimizer.weight_decay)
        return groups | {
            "classifier": self.group(p for p in groups["classifier"].parameters if p not in taken),
            "affine": self.group(affine, decayed_twice),
            "style": self.group(self.style_network.parameters()),
        }


class SagNet(ERM):
    Settings = SagNetSettings
    replayable = True

    def build_network(self) -> Classifier:
        return StyleAgnosticClassifier(self.task, self.settings)


@dataclass(frozen=True)
class OptionalSagNetSettings(SagNetSettings):
    sagnet: bool = False


class OptionalSagNet(ERM):
    """The base of objectives that `method.sagnet=true` moves onto SagNet's network."""

    Settings: ClassVar[type[Options]] = OptionalSagNetSettings

    def build_network(self) -> Classifier:
        if self.settings.sagnet:
            return StyleAgnosticClassifier(self.task, self.settings)
        return super().build_network()
