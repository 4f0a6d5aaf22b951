"""A checked request to train: everything that a worker needs to know."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from unstyle.core.methods import find_method
from unstyle.core.places import Place
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.settings import Settings

if TYPE_CHECKING:
    from unstyle.core.method import Stream

LOOPBACK = "127.0.0.1"
IN_DOMAIN = "in-domain"  # as a target: the sources' own test shares


@dataclass(frozen=True)
class Seat:
    """Where a launcher has put a worker."""

    rank: int = 0
    count: int = 1
    address: str = LOOPBACK  # of its node, as the rest of the cluster reaches that
    local_rank: int = 0
    neighbours: int = 1  # the workers on its node, of this run or of a sweep's others
    gpu: int | None = None
    gpu_share: float = 1.0
    restarts: int = 0


@dataclass(frozen=True)
class Job:
    method: str
    settings: Settings
    data: Place
    sources: list[str]
    target: str
    run: RunFolder
    workers: int = 1
    protocol: str = ""
    generator: RunFolder | None = None
    generator_fingerprint: str | None = None
    bank: Place | None = None  # of that generator's translations, if the run reads them stored
    pause_at: int | None = None
    is_trial: bool = False  # its checkpoints go when it finishes
    seat: Seat = field(default_factory=Seat)

    @property
    def is_in_domain(self) -> bool:
        return self.target == IN_DOMAIN and self.settings.validation.test_fraction > 0

    @property
    def streams(self) -> Mapping[str, "Stream"]:
        return find_method(self.method).streams_read(self.settings.method)

    @property
    def adapts(self) -> bool:
        """Whether it trains on any of the target's images."""
        return any(stream.domains != "sources" for stream in self.streams.values())

    @property
    def shots(self) -> int:
        """Labelled images of each of the target's classes."""
        is_told = any(stream.domains == "shots" for stream in self.streams.values())
        return self.settings.method.shots if is_told else 0

    def changed(self, **settings: Any) -> Self:
        return replace(self, settings=replace(self.settings, **settings))

    @property
    def worker_counts(self) -> list[int]:
        """The numbers of workers that can share the batch, from the one asked for down."""
        return [n for n in range(self.workers, 0, -1) if self.settings.batch_size % n == 0]
