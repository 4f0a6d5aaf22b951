"""Writing files so that a reader sees all of one or none of it, and locking folders."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unstyle.core.errors import InputError


class BusyError(InputError):
    """Another process holds a lock."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to; it replaces `path` once the block has ended without error."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        commit(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def commit(partial: Path, path: Path) -> None:
    """Rename a finished file so that a power cut leaves it whole or absent."""
    _flush(partial)
    partial.replace(path)
    _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: Path, *, busy: str | None) -> Iterator[None]:
    """Hold the lock file `path`, making its folder. The kernel frees it when the process dies.

    While another process holds it, refuse with the message `busy`, or wait if that is None.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    except OSError as error:
        raise InputError(
            f"cannot write in {path.parent}: {error.strerror}; choose a folder that you can write"
        ) from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise BusyError(busy) from None
        yield
