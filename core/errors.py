"""Failures that a user can act on. Each message is one line: the cause, then the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class UnstyleError(Exception):
    """Base of the errors that the command line prints without a traceback."""

    exit_status = 1


class InputError(UnstyleError):
    """The data, the settings or a path cannot be used."""

    exit_status = 2


class TrainingError(UnstyleError):
    """Training began and could not go on. Committed checkpoints are intact."""


class StorageError(TrainingError):
    """An object store did not answer, or refused."""


class LostWorkerError(TrainingError):
    """A worker died or hung. The run can go on from its last checkpoint."""


class StoppedError(UnstyleError):
    """A signal stopped the run after it had written a checkpoint."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return type(self), (str(self), self.exit_status - 128)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    names = list(known)
    meant = nearest(name, names)
    remedy = f"did you mean {meant!r}?" if meant else f"choose from {', '.join(names)}"
    return InputError(f"unknown {kind} {name!r}; {remedy}")


def nearest(name: str, known: list[str]) -> str | None:
    """The name that was probably meant: the same inside a dotted group, or one spelled like it."""
    in_a_group = [other for other in known if other.endswith(f".{name}")]
    return next(iter(in_a_group or get_close_matches(name, known, n=1)), None)


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit in a one-line message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
