"""What the loop tells its observers: the journal, the progress bar and the exporter."""

from collections.abc import Mapping
from typing import NamedTuple

# `step`, and figures named as in docs/runs.md, such as `loss/style` and `images_per_second`.
Record = Mapping[str, float]


class StepTimes(NamedTuple):
    """Seconds as the host saw them. A GPU's work counts where the host next waits for it."""

    loading: float
    computing: float
    exchanging: float


class Observer:
    def stepped(self, step: int, times: StepTimes) -> None:
        """Called after every step, which the device may still be computing."""

    def recorded(self, record: Record) -> None:
        """Called after every logged step."""

    def saving(self) -> None:
        """Called on the first rank before it writes a checkpoint."""

    def saved(self, seconds: float) -> None:
        """Called on the first rank once that is committed, from another thread."""

    def diverged(self) -> None:
        """Called when a number that is not finite is about to end the run."""
