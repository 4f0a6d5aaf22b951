"""What settings are made of. Free of torch, so that a mistyped setting is reported at once."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    """Base of every group of settings. Subclasses are frozen dataclasses."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "allow_inf_nan": False}


def bounded(default: T, **limits: float) -> T:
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
class OptimizerOptions(Options):
    name: Literal["sgd", "adam"] = "sgd"
    lr: float = bounded(0.004, gt=0)
    momentum: float = bounded(0.9, ge=0, lt=1)  # Adam's β1
    beta2: float = bounded(0.999, ge=0, lt=1)
    weight_decay: float = bounded(1e-4, ge=0)
    schedule: Literal["cosine", "constant"] = "cosine"

    def rate(self, progress: float) -> float:
        """The learning rate once `progress` (0 to 1) of the steps are done."""
        if self.schedule == "constant":
            return self.lr
        return self.lr * (1 + math.cos(math.pi * progress)) / 2
