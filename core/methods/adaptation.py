"""What the methods that see the target share, and their baselines: source-only and S+T."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from unstyle.core.method import Batch, Phase, Stream
from unstyle.core.methods.sagnet import (
    OptionalSagNet,
    OptionalSagNetSettings,
    StyleAgnosticClassifier,
)
from unstyle.core.networks.classifier import Classifier
from unstyle.core.options import Options, ShotOptions, bounded


@dataclass(frozen=True)
class AdaptationSettings(OptionalSagNetSettings):
    lambda_unl: float = bounded(0.01, ge=0)


@dataclass(frozen=True)
class TransferSettings(AdaptationSettings):
    lambda_transfer: float = bounded(1.0, ge=0)


@dataclass(frozen=True)
class ShotSettings(ShotOptions, AdaptationSettings):
    pass


class Adaptation(OptionalSagNet):
    """Its `objective` is given all streams as one batch, the labelled images first."""

    Settings: ClassVar[type[Options]] = TransferSettings
    streams: ClassVar[Mapping[str, Stream]] = {"source": Stream(), "target": Stream("target")}
    step: int  # the one under way, for `objective`'s schedules

    def build_network(self) -> Classifier:
        if self.settings.sagnet:
            return StyleAgnosticClassifier(self.task, self.settings, self.settings.lambda_unl)
        return super().build_network()

    def phases(self, batches: Mapping[str, Batch], step: int) -> Iterator[Phase]:
        self.step = step
        return super().phases({"source": joined(*batches.values())}, step)


class SourceOnly(Adaptation):
    Settings: ClassVar[type[Options]] = AdaptationSettings
    replayable = True

    @classmethod
    def streams_read(cls, settings: Any) -> Mapping[str, Stream]:
        """Only SagNet's terms use unlabelled images, which would otherwise adapt BatchNorm."""
        return {n: s for n, s in cls.streams.items() if settings.sagnet or s.domains != "target"}


class SourceAndTarget(SourceOnly):
    """S+T: cross-entropy on the sources and the target's few labelled images."""

    Settings: ClassVar[type[Options]] = ShotSettings
    replayable = True
    streams: ClassVar[Mapping[str, Stream]] = {
        "source": Stream(),
        "shots": Stream("shots"),
        "target": Stream("target", batches=2),
    }


def joined(*batches: Batch) -> Batch:
    """One batch, which BatchNorm and SagNet's styles then span."""
    ordered = sorted(batches, key=lambda own: own.labels is None)
    return Batch(
        torch.cat([own.images for own in ordered]),
        torch.cat([own.labels for own in ordered if own.labels is not None]),
        torch.cat([own.domains for own in ordered]),
    )


def reverse_gradient(values: Tensor, weight: float = 1.0) -> Tensor:
    """The same values. Their gradient comes back times `-weight`."""
    return values.detach() - weight * (values - values.detach())


def ramp(time: float) -> float:
    """From 0 towards 1, so that a term waits for features that are worth aligning."""
    return 2 / (1 + math.exp(-time)) - 1


def entropy(log_chances: Tensor) -> Tensor:
    """Of each row."""
    return -(log_chances.exp() * log_chances).sum(1)
