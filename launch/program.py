"""Behaving as a command: notes on standard error, and a failure as one line and a status."""

import gc
import io
import logging
import os
import sys
import threading
from collections.abc import Callable

from unstyle.core.errors import LostWorkerError, UnstyleError
from unstyle.monitoring.terminal import NoteHandler

_SECONDS_TO_IMPORT = 5


def as_program(action: Callable[[], object]) -> None:
    _postpone_collecting()
    # NumPy's idle threads would spin for a tenth of a second after its import, and slow the rest.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names need not be valid text
    logger = logging.getLogger("unstyle")
    logger.setLevel(logging.INFO)
    logger.addHandler(NoteHandler())
    logger.propagate = False
    try:
        action()
    except UnstyleError as error:
        print(f"unstyle: {error}", file=sys.stderr, flush=True)
        if isinstance(error, LostWorkerError):
            os._exit(error.exit_status)  # an orderly exit would wait for the collective that hangs
        sys.exit(error.exit_status)
    finally:
        if "triton" not in sys.modules:  # it would report its uncollected objects as leaks
            gc.freeze()  # spares the exit a third of a second of collecting torch's modules


def _postpone_collecting() -> None:
    """Looking for garbage among the objects that imports make takes a tenth of their time."""
    gc.disable()
    timer = threading.Timer(_SECONDS_TO_IMPORT, gc.enable)
    timer.daemon = True
    timer.start()
