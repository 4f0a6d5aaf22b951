"""A rank's Prometheus endpoint, `/metrics`. docs/monitoring.md lists the series."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from socketserver import BaseServer
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, start_http_server

from unstyle.core.events import Observer, Record, StepTimes

log = logging.getLogger(__name__)

# A record's `KIND/NAME` becomes `unstyle_METRIC{LABEL="NAME"}`.
_FAMILIES = {
    "loss": ("loss", "term", "Each weighted loss term at the last logged step"),
    "lr": ("learning_rate", "group", "Each group's learning rate at the last logged step"),
    "gradient_norm": ("gradient_norm", "group", "Each group's gradient norm, averaged over ranks"),
    "validation_accuracy": ("validation_accuracy_percent", "domain", "Accuracy on each source"),
    "health": ("health", "figure", "What a method reports besides its losses"),
}
_STEP_BUCKETS = [0.005 * 2 ** (half / 2) for half in range(30)]  # from 5 ms to two minutes
_LONGEST_FAREWELL = 6.0  # seconds; the shipped configuration scrapes every 5


@dataclass(frozen=True)
class Subject:
    """The rank that an exporter describes."""

    run: str
    rank: int
    facts: Mapping[str, str]
    lambdas: Mapping[str, float]
    images_in_a_step: int
    steps: int
    restarts: int
    memory: Callable[[], float]


class Exporter(Observer):
    """What all ranks agree on, such as the losses, is served by the first alone."""

    def __init__(self, subject: Subject, step: int) -> None:
        self.registry = CollectorRegistry()
        self._subject = subject
        self._own = _text(subject.run), str(subject.rank)
        self._server: BaseServer | None = None
        self._scraped = threading.Event()
        self._scraped_at = float("-inf")
        self._saved_at = time.monotonic()

        self._images = self._series(Counter, "images", "Source images that this rank trained on")
        self._step = self._series(Gauge, "step", "The last step taken")
        self._step.set(step)
        self._last_step = self._series(Gauge, "last_step_timestamp_seconds", "When that step ended")
        self._step_time = self._series(Histogram, "step_seconds", "Steps", buckets=_STEP_BUCKETS)
        self._last_step.set_to_current_time()
        spent = self._family(Counter, "activity_seconds", "Time within steps", "activity")
        self._spent = [spent.labels(*self._own, activity) for activity in StepTimes._fields]
        memory = self._series(Gauge, "device_memory_bytes", "Reserved on the GPU, or resident")
        memory.set_function(self._memory_at_a_scrape)
        if subject.rank == 0:
            self._describe_run()

    def stepped(self, step: int, times: StepTimes) -> None:
        self._step.set(step)
        self._last_step.set_to_current_time()
        self._images.inc(self._subject.images_in_a_step)
        self._step_time.observe(sum(times))
        for counter, seconds in zip(self._spent, times, strict=True):
            counter.inc(max(0, seconds))

    def recorded(self, record: Record) -> None:
        if self._subject.rank != 0:
            return
        self._throughput.labels(*self._own).set(record["images_per_second"])
        for key, value in record.items():
            kind, _, name = key.partition("/")
            if name:
                self._families[kind].labels(*self._own, _text(name)).set(value)
        self._scraped.clear()

    def saved(self, seconds: float) -> None:
        self._saved_at = time.monotonic()
        self._save_time.labels(*self._own).set(seconds)

    def diverged(self) -> None:
        if self._subject.rank == 0:
            self._diverged.set(1)
            self._scraped.clear()

    def serve(self, address: str, port: int) -> str | None:
        """Listen, and return `ADDRESS:PORT`. A busy port is no reason to stop training."""
        try:
            server, _ = start_http_server(port, address, self.registry)
        except (OSError, OverflowError) as error:
            log.warning("No metrics on port %d: %s", port, error)
            return self.serve(address, 0) if port else None
        self._server = server
        return f"{address}:{server.server_port}"

    def await_last_scrape(self) -> None:
        """If a scraper has been coming, let it see how the run ended."""
        if time.monotonic() - self._scraped_at < 2 * _LONGEST_FAREWELL:
            self._scraped.wait(_LONGEST_FAREWELL)

    def close(self) -> None:
        if (server := self._server) is not None:
            # The server looks up only twice a second, and a sweep's next trial is waiting.
            threading.Thread(target=_shut_down, args=[server], daemon=True).start()

    def _describe_run(self) -> None:
        subject = self._subject
        lambdas = {name: f"{value:g}" for name, value in subject.lambdas.items()}
        together = " ".join(f"{name}={value}" for name, value in lambdas.items())
        facts = {name: _text(value) for name, value in subject.facts.items()}
        self._series(Info, "run", "What the run is").info(facts | lambdas | {"lambdas": together})
        self._series(Gauge, "planned_steps", "The run's last step").set(subject.steps)
        self._series(Gauge, "restarts", "Restarts after a lost worker").set(subject.restarts)
        self._diverged = self._series(Gauge, "diverged", "1 once a loss or gradient is not finite")
        age = self._series(Gauge, "checkpoint_age_seconds", "Work that a crash would lose")
        age.set_function(lambda: time.monotonic() - self._saved_at)
        self._save_time = self._family(Gauge, "checkpoint_duration_seconds", "The last save")
        self._throughput = self._family(Gauge, "images_per_second", "Source images, over all ranks")
        self._families = {
            kind: self._family(Gauge, metric, description, label)
            for kind, (metric, label, description) in _FAMILIES.items()
        }

    def _memory_at_a_scrape(self) -> float:
        self._scraped_at = time.monotonic()
        self._scraped.set()
        return self._subject.memory()

    def _family(self, kind: Any, name: str, description: str, *labels: str, **options: Any) -> Any:
        names = ["run", "rank", *labels]
        return kind(f"unstyle_{name}", description, names, registry=self.registry, **options)

    def _series(self, kind: Any, name: str, description: str, **options: Any) -> Any:
        return self._family(kind, name, description, **options).labels(*self._own)


def _text(name: str) -> str:
    """A folder's name need not be valid UTF-8, and a label must."""
    return name.encode(errors="backslashreplace").decode()


def _shut_down(server: BaseServer) -> None:
    server.shutdown()
    server.server_close()
