"""What settings are made of. Free of torch, so that a mistyped setting is reported at once."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

HeadKind = Literal["linear", "bottleneck", "cosine"]

CONTENT_SIZE = 16  # of the map between a generator's encoder and decoder, in the paper


@dataclass(frozen=True)
class Options:
    """Base of every group of settings. Subclasses are frozen dataclasses."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}


def bounded[T](default: T, **limits: float) -> T:
    """A dataclass field with limits (`gt`, `ge`, `lt`, `le`) that users' values must respect."""
    return field(default=default, metadata=limits)


@dataclass(frozen=True)
class TranslationOptions(Options):
    """A method whose settings include these is given translations of its source images."""

    generator: str | None = None
    translations: int = bounded(1, ge=1, le=64)
    bank: int = bounded(0, ge=0, le=1000)

    @property
    def uses_translations(self) -> bool:
        return True


@dataclass(frozen=True)
class ShotOptions(Options):
    """A method whose settings include these may read a few labelled images of the target."""

    shots: int = bounded(3, ge=1)  # of each class


@dataclass(frozen=True)
class OptimizerOptions(Options):
    name: Literal["sgd", "adam"] = "sgd"
    lr: float = bounded(0.004, gt=0)
    momentum: float = bounded(0.9, ge=0, lt=1)  # Adam's β1
    beta2: float = bounded(0.999, ge=0, lt=1)
    weight_decay: float = bounded(1e-4, ge=0)
    nesterov: bool = False
    backbone_share: float = bounded(1.0, gt=0)  # of the rate
    schedule: Literal["cosine", "constant", "inverse"] = "cosine"
    gamma: float = bounded(0.001, ge=0)

    def rate(self, done: int, steps: int) -> float:
        """The learning rate once `done` of a run's `steps` are done."""
        if self.schedule == "cosine":
            return self.lr * (1 + math.cos(math.pi * (done / steps))) / 2
        return self.lr * (1 + self.gamma * done) ** -0.75 if self.schedule == "inverse" else self.lr


@dataclass(frozen=True)
class MixStyleOptions(Options):
    chance: float = bounded(0.0, ge=0, le=1)
    alpha: float = bounded(0.1, gt=0)
    stage: int = bounded(4, ge=2, le=4)


@dataclass(frozen=True)
class SWADOptions(Options):
    patience: int = bounded(3, ge=1, le=20)
    end_patience: int = bounded(6, ge=1)
    tolerance: float = bounded(0.3, ge=0)
