"""Progress and notes on standard error, which leaves standard output to results."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from unstyle.core.events import Observer, Record, StepTimes

# Markup is off, because names of files, classes and domains are the user's text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)

_SECONDS_BETWEEN_LINES = 30
_MOST_TERMS_SHOWN = 4


class NoteHandler(logging.Handler):
    """Prints log messages above the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        console.print(record.getMessage(), style=style, soft_wrap=True)


def _bar() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[figures]}", markup=False),
        console=console,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=not console.is_terminal,
    )


@contextmanager
def counting(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar that shows from the first call with how many are done, of how many."""
    bar = _bar()
    task = bar.add_task(title, figures="")

    def update(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


class TrainingDisplay(Observer):
    """A bar in a terminal; elsewhere, as in a batch job's log, a line now and then."""

    def __init__(self, title: str, steps: int) -> None:
        self._steps = steps
        self._bar = _bar()
        self._task = self._bar.add_task(title, total=steps, figures="")
        self._next_line = 0.0

    def stepped(self, step: int, times: StepTimes | None = None) -> None:
        self._bar.update(self._task, completed=step)
        self._bar.start()

    def recorded(self, record: Record) -> None:
        self.stepped(int(record["step"]))  # other processes pass on only their records
        losses = [
            f"{key.removeprefix('loss/')} {value:.3f}"
            for key, value in record.items()
            if key.startswith("loss/")
        ]
        figures = [f"{record['images_per_second']:,.1f} images/s", *losses[:_MOST_TERMS_SHOWN]]
        self._bar.update(self._task, figures=", ".join(figures))
        due = time.monotonic() >= self._next_line or record["step"] == self._steps
        if due and not console.is_terminal:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            line = f"Step {record['step']}/{self._steps}: {', '.join(figures)}"
            console.print(line, soft_wrap=True)

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
