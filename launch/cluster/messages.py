"""What passes between the user's process and Ray's driver. None of it needs Ray or torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from unstyle.core.errors import UnstyleError
from unstyle.core.events import Record
from unstyle.core.places import Place
from unstyle.launch.job import Job
from unstyle.shards.format import MANIFEST


@dataclass(frozen=True)
class Demand:
    """What one run needs of the cluster."""

    worker_counts: list[
        int
    ]  # the first is asked for, and others do after a loss; none: a node each
    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpus: float = 1.0  # of a worker, where there are GPUs
    cpus: float | None = None  # of a worker; by default, as many as there are to share
    is_one_of_many: bool = False  # such workers take one CPU each, unless they have a GPU
    timeout: float = 300.0
    max_restarts: int = 0
    shared: tuple[Place, ...] = ()  # files that every node must see


def demand_of(job: Job) -> Demand:
    settings = job.settings
    return Demand(
        job.worker_counts,
        settings.device,
        timeout=settings.timeout,
        max_restarts=settings.max_restarts,
        shared=(job.data / MANIFEST, job.run.config),
    )


@dataclass(frozen=True)
class Mission:
    """The driver's first message. A sweep's tasks are Tune's trials; others go to Ray Train."""

    demand: Demand
    address: str | None
    home: Path
    folder: Path  # the working directory, from which settings may name files

    @property
    def is_sweep(self) -> bool:
        return self.demand.is_one_of_many


@dataclass(frozen=True)
class Start:
    name: str
    task: bytes  # it stays pickled, so that only the workers wait for torch


@dataclass(frozen=True)
class Stop:
    """Have every run write a checkpoint and end."""


@dataclass(frozen=True)
class Ready:
    slots: int  # runs that fit at once


@dataclass(frozen=True)
class Note:
    level: int
    text: str


@dataclass(frozen=True)
class Recorded:
    record: Record


@dataclass(frozen=True)
class Returned:
    value: Any  # of the first rank's task


@dataclass(frozen=True)
class Ended:
    name: str | None  # None for the driver itself
    failure: UnstyleError | None
