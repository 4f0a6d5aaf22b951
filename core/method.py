"""The contract between a method, which holds the mathematics, and everything else.

A method never steps an optimizer or writes `.grad`, and knows nothing of ranks, precision or files.
Its state lives in parameters and buffers, its schedules are functions of the step, and torch's
random generator is seeded before each step, so it needs no code to resume.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from unstyle.core.options import HeadKind, MixStyleOptions, OptimizerOptions, Options


@dataclass(frozen=True)
class Task:
    """What a method is built for."""

    classes: int
    backbone: str
    pretrained: Mapping[str, Tensor] | None  # the backbone's weights; None draws them at random
    dropout: float
    optimizer: OptimizerOptions
    domains: int  # sources
    image_size: int
    freeze_batch_norm: bool = False
    # [M, N, 3, H, W] for a source batch, if the method's settings are `TranslationOptions`.
    translations: Callable[["Batch"], Tensor] = attrgetter("banked")
    # From a value for each image of this rank's batch to one for each of the whole batch. A term
    # may use those only if it uses nothing else of the batch, and so is the same on every rank.
    whole: Callable[[Tensor], Tensor] = lambda values: values
    steps: int = 1  # of the whole run
    head: HeadKind = "linear"
    mixstyle: MixStyleOptions = field(default_factory=MixStyleOptions)
    lambda_miro: float = 0.0


@dataclass(frozen=True)
class Stream:
    """A supply of images, in which its domains take turns.

    The `target`'s come without labels. `shots` are its few labelled ones: see `ShotOptions`.
    """

    domains: Literal["sources", "target", "shots"] = "sources"
    # Each image's domain is drawn at random instead; all such streams draw the same domains.
    random_domains: bool = False
    batches: int = 1  # times `batch_size` images in a step


@dataclass(frozen=True)
class Batch:
    """One rank's share of a stream for one step."""

    images: Tensor  # [N, 3, H, W], normalized
    labels: Tensor | None  # [N], or those of the first images, where unlabelled ones have joined
    domains: Tensor  # [N], positions among the stream's domains
    banked: Tensor | None = None  # stored translations; methods use `Task.translations`


@dataclass(frozen=True)
class Group:
    """Parameters that one optimizer steps. No parameter is in two groups."""

    parameters: Sequence[nn.Parameter]
    optimizer: OptimizerOptions
    of_backbone: Collection[nn.Parameter] = ()  # those that learn at `optimizer.backbone_share`


@dataclass(frozen=True)
class Term:
    """A named part of a loss: a weighted scalar, averaged over this rank's batch."""

    loss: Tensor
    only: Sequence[str] | None = None  # the groups that it trains, if not all of the phase's
    clip: float | None = None  # the largest norm of its gradient, after averaging over ranks


@dataclass(frozen=True)
class Phase:
    """One update: the gradients of `terms`, all taken at the same weights, step `groups`."""

    groups: Sequence[str]
    terms: Mapping[str, Term]
    health: Mapping[str, Tensor] = field(default_factory=dict)  # scalars that are only reported


class Compilable(nn.Module):
    """A module of fixed shapes and no randomness, which the engine may hand to torch.compile."""


class Method(nn.Module, ABC):
    """A way to train. `Settings` describes the `method.*` keys, and an instance is passed in."""

    Settings: ClassVar[type[Options]] = Options
    makes: ClassVar[Literal["classifier", "generator"]] = "classifier"
    streams: ClassVar[Mapping[str, Stream]] = {"source": Stream()}
    # Whether a GPU may record one step of each `routine` and replay it for the others. `phases`
    # is then rarely called, so it may neither read a tensor's value nor draw on the CPU.
    replayable = False

    def __init__(self, task: Task, settings: Any) -> None:
        super().__init__()
        self.task = task
        self.settings = settings
        self.clock = torch.ones((), dtype=torch.float64)  # the step, as a replay can read it

    def __init_subclass__(cls) -> None:
        """A subclass vouches for its own steps."""
        cls.replayable = vars(cls).get("replayable", False)

    @classmethod
    def streams_read(cls, settings: Any) -> Mapping[str, Stream]:
        """Those of `streams` that these settings need."""
        return cls.streams

    def routine(self, step: int) -> Hashable:
        """All that `phases` takes from `step`, if the method is `replayable`."""
        return None

    @abstractmethod
    def groups(self) -> Mapping[str, Group]:
        """The trained parameters, by group."""

    @abstractmethod
    def phases(self, batches: Mapping[str, Batch], step: int) -> Iterator[Phase]:
        """Yield the updates of `step` (from 1), given a batch of each stream.

        Each phase is applied before the generator goes on, so later phases see the new weights.
        They may reuse earlier tensors, with the graphs that no earlier term has run through.
        """

    @abstractmethod
    def deployed(self) -> nn.Module:
        """The trained model without its training aids. It shares the method's parameters."""
