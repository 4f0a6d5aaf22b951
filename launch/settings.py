"""Every setting of a run, with its type, limits and default. docs/settings.md explains them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from unstyle.core.options import (
    HeadKind,
    MixStyleOptions,
    OptimizerOptions,
    Options,
    SWADOptions,
    bounded,
)
from unstyle.core.preprocessing import Preprocessing
from unstyle.shards.augmentation import AugmentOptions
from unstyle.shards.splits import SplitOptions


@dataclass(frozen=True)
class Settings(Options):
    """The defaults are the protocol `sagnet-paper`. A new one's must be what ran without it."""

    steps: int = bounded(2000, ge=1, lt=10**9)
    batch_size: int = bounded(96, ge=2, le=2**16)
    image_size: int = bounded(224, ge=8, le=2048)
    seed: int = bounded(0, ge=0, lt=2**63)
    backbone: str = "resnet18"
    head: HeadKind = "linear"
    weights: str = "imagenet"
    dropout: float = bounded(0.5, ge=0, lt=1)
    freeze_batch_norm: bool = False
    optimizer: OptimizerOptions = field(default_factory=OptimizerOptions)
    augment: AugmentOptions = field(default_factory=AugmentOptions)
    mixstyle: MixStyleOptions = field(default_factory=MixStyleOptions)
    lambda_miro: float = bounded(0.0, ge=0)
    test_crop: float | None = bounded(0.875, ge=0.1, le=1)
    validation: SplitOptions = field(default_factory=SplitOptions)
    target_holdout: float = bounded(0.0, ge=0, le=0.9)
    shuffle_shards: int | None = bounded(None, ge=1)
    validate_every: int | None = bounded(None, ge=1)
    select: Literal["last", "best", "swad"] = "last"
    swad: SWADOptions = field(default_factory=SWADOptions)
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    method: Any = field(default_factory=dict)  # an instance of the method's own `Settings`
    generator: Any = None  # the `Settings` of a generator that the run first trains for itself

    device: Literal["auto", "cpu", "cuda"] = "auto"
    decoder: Literal["auto", "dali", "torchvision"] = "auto"
    zero_stage: int | None = bounded(None, ge=0, le=2)
    compile: bool = False
    replay: bool = False
    cache_gb: float = bounded(4.0, ge=0, le=10**6)
    checkpoint_every: int = bounded(250, ge=1)
    keep_checkpoints: int = bounded(2, ge=1)
    log_every: int = bounded(10, ge=1)
    metrics_port: int | None = bounded(0, ge=0, le=65535)
    tensorboard: bool = False
    timeout: float = bounded(300.0, ge=5, le=1500)  # below torch's own, of half an hour
    max_restarts: int = bounded(3, ge=0)

    @property
    def preprocessing(self) -> Preprocessing:
        resize = None if self.test_crop is None else round(self.image_size / self.test_crop)
        return Preprocessing(self.image_size, resize)


# These say how a run is carried out and not what it computes, so a resumed run may change them.
OPERATIONAL = frozenset(
    {
        "device",
        "decoder",
        "zero_stage",
        "compile",
        "replay",
        "cache_gb",
        "checkpoint_every",
        "keep_checkpoints",
        "log_every",
        "metrics_port",
        "tensorboard",
        "timeout",
        "max_restarts",
    }
)
