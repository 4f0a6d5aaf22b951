"""Where files are: on a file system, or in an object store that fsspec reaches."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from unstyle.core.errors import InputError, StorageError, first_line


@dataclass(frozen=True)
class RemotePath:
    """The part of `Path` that an object store can honour.

    Unlike fsspec's own `isfile`, nothing here mistakes an outage for a missing file.
    """

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.url.rpartition("/")[0])

    @property
    def parents(self) -> list[Self]:
        return [self.parent, *self.parent.parents] if "/" in self.url.partition("://")[2] else []

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def glob(self, pattern: str) -> list[Self]:
        """The matching names directly inside this folder."""
        try:
            with self._store() as (store, path):
                keys = [key.rstrip("/") for key in store.ls(path, detail=False)]
        except FileNotFoundError:
            return []
        names = (key.rpartition("/")[2] for key in keys if key != path)
        return [self / name for name in names if fnmatchcase(name, pattern)]

    def read_bytes(self) -> bytes:
        with self._store() as (store, path):
            return store.cat_file(path)

    def write_bytes(self, data: bytes, *, only_if_absent: bool = False) -> None:
        with self._store(writing=True) as (store, path):
            store.pipe_file(path, data, mode="create" if only_if_absent else "overwrite")

    def download(self, local: Path) -> None:
        with self._store() as (store, path):
            store.get_file(path, str(local))

    def upload(self, local: Path) -> None:
        """The object appears whole or not at all."""
        with self._store(writing=True) as (store, path):
            store.put_file(str(local), path)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            with self._store() as (store, path):
                store.rm_file(path)

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A store has no folders to make."""

    def _kind(self) -> str | None:
        try:
            with self._store() as (store, path):
                return store.info(path)["type"]
        except FileNotFoundError:
            return None

    @contextmanager
    def _store(self, *, writing: bool = False) -> Iterator[tuple[Any, str]]:
        from fsspec.core import url_to_fs

        try:
            store = url_to_fs(self.url, use_listings_cache=False)  # other processes write too
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {self}; {first_line(error)}") from error
        try:
            yield store
        except FileExistsError:
            raise
        except Exception as error:  # each store's client raises types of its own
            if isinstance(error, FileNotFoundError) and not writing:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from error
            raise StorageError(
                f"cannot use {self}: {first_line(error)}; "
                "check the store and its credentials, and repeat the command"
            ) from error


Place = Path | RemotePath


def locate(where: str | Place) -> Place:
    """What a user's path or URL names, in a form that holds in any working directory."""
    if isinstance(where, str) and "://" in where.removeprefix("file://"):
        return RemotePath(where.rstrip("/"))
    if isinstance(where, RemotePath):
        return where
    return Path(str(where).removeprefix("file://")).expanduser().absolute()


def local_path(where: str | Path) -> Path:
    """For output that cannot go to a store: `Path` would make a local folder called `s3:`."""
    if isinstance(locate(where), RemotePath):
        raise InputError(f"this cannot be written to {where}; give a local path, and upload it")
    return Path(str(where).removeprefix("file://")).expanduser()


def listing(folder: Place, pattern: str) -> list[Place]:
    """The matching files directly inside a folder, by name."""
    found: list[Place] = [*folder.glob(pattern)]
    return sorted(found, key=lambda place: place.name)


@contextmanager
def local_copy(place: Place) -> Iterator[Path]:
    """The file itself, or a download that lasts as long as the block."""
    if isinstance(place, Path):
        yield place
        return
    with tempfile.TemporaryDirectory() as scratch:
        place.download(Path(scratch, place.name))
        yield Path(scratch, place.name)
