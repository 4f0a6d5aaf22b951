"""Turning SIGTERM and Ctrl-C into a request to stop at the end of a step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class StopRequest:
    signal: int | None = None

    def __call__(self) -> bool:
        return self.signal is not None

    @property
    def number(self) -> int:
        """The signal, which may have reached only another of the run's processes."""
        return self.signal or signal.SIGTERM


@contextmanager
def stop_on_signals(request: StopRequest) -> Iterator[None]:
    """A second Ctrl-C interrupts at once. Off the main thread, Python allows no handlers."""

    def handle(number: int, _frame: object) -> None:
        if request.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal = number

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
