"""Writing files so that a reader sees all of one or none of it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from unstyle.core.errors import InputError, StorageError
from unstyle.core.places import Place, RemotePath


@contextmanager
def atomic(path: Place) -> Iterator[Path]:
    """Yield a path to write to; it replaces `path` once the block has ended without error."""
    with _staging(path, f".{path.name}.partial") as partial:
        try:
            yield partial
            commit(partial, path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing_in(folder: Place, remedy: str = "give another --out") -> Iterator[None]:
    """Make the folder, and turn the system's refusals into errors that a user can act on."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}; {remedy}") from error


def write_text(path: Place, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, "utf-8", "backslashreplace", newline="")


def commit(partial: Path, path: Place) -> None:
    """Put a finished file in place so that a power cut leaves it whole or absent."""
    if isinstance(path, RemotePath):
        path.upload(partial)
        return
    _flush(partial)
    partial.replace(path)
    _flush(path.parent)


@dataclass(frozen=True)
class GrowingFile:
    """Append to `local`. An object store cannot append, and gets a new copy at each `publish`."""

    place: Place
    local: Path

    def publish(self) -> None:
        if isinstance(self.place, RemotePath):
            self.place.upload(self.local)


@contextmanager
def growing(place: Place) -> Iterator[GrowingFile]:
    with _staging(place, place.name) as local:
        if isinstance(place, RemotePath) and place.exists():
            place.download(local)
        local.touch()
        file = GrowingFile(place, local)
        try:
            yield file
        finally:
            with suppress(StorageError):  # the outage that ends a run has been reported already
                file.publish()


@contextmanager
def _staging(place: Place, name: str) -> Iterator[Path]:
    if isinstance(place, Path):
        yield place.with_name(name)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch, name)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
