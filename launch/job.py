"""A checked request to train: everything that a worker needs to know."""

from dataclasses import dataclass
from pathlib import Path

from unstyle.launch.run_folder import RunFolder
from unstyle.launch.settings import Settings


@dataclass(frozen=True)
class Job:
    method: str
    settings: Settings
    data: Path
    sources: list[str]
    target: str
    run: RunFolder
    workers: int = 1
    pretrained: Path | None = None
    generator: RunFolder | None = None
    bank: Path | None = None  # of that generator's translations, if the run reads them stored


@dataclass(frozen=True)
class Launch:
    """A job on its way to several workers. It stays pickled, so that only they wait for torch."""

    pickled_job: bytes
    workers: int
    on_gpus: bool
    users_home: Path
