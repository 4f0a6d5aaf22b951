"""What the loop tells its observers: the journal, the progress bar and the exporter."""

from collections.abc import Mapping

# `step`, and figures named as in docs/runs.md, such as `loss/style` and `images_per_second`.
Record = Mapping[str, float]


class Observer:
    def stepped(self, step: int) -> None:
        """Called after every step, which the device may still be computing."""

    def recorded(self, record: Record) -> None:
        """Called after every logged step."""
