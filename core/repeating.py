"""A chore that is repeated in the background for as long as a block lasts."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeating(
    chore: Callable[[], None],
    seconds: float,
    *,
    at_end: Callable[[], None],
    patience: float | None = None,
) -> Iterator[None]:
    """On a thread, do `chore` at once and then every `seconds`, and `at_end` after the block.

    Leaving the block waits for that, or at most `patience` seconds.
    """
    ended = threading.Event()

    def go_round() -> None:
        try:
            chore()
            while not ended.wait(seconds):
                chore()
        finally:
            ended.wait()
            at_end()

    thread = threading.Thread(target=go_round, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(patience)
