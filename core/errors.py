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


class StoppedError(UnstyleError):
    """A signal stopped the run after it had written a checkpoint."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    names = list(known)
    nearest = get_close_matches(name, names, n=1)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return InputError(f"unknown {kind} {name!r}; {remedy}")


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit in a one-line message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
