"""Keeping two processes out of one folder, with locks that do not outlive their holders."""

import fcntl
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from unstyle.core.errors import InputError, StorageError
from unstyle.core.places import Place, RemotePath
from unstyle.core.repeating import repeating

LEASE_SECONDS = 20.0
_RENEWALS_IN_A_LEASE = 8


class BusyError(InputError):
    """Another process holds a lock."""


def locked(path: Place, *, busy: str | None) -> AbstractContextManager[None]:
    """Hold the lock file `path`, making its folder.

    While another process holds it, refuse with the message `busy`, or wait if that is None.
    """
    return _leased(path, busy) if isinstance(path, RemotePath) else _flocked(path, busy)


@contextmanager
def _flocked(path: Path, busy: str | None) -> Iterator[None]:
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


@contextmanager
def _leased(path: RemotePath, busy: str | None) -> Iterator[None]:
    """A store has no locks. The holder keeps writing its name and a new expiry into an object."""
    lease = _Lease(path)
    lease.acquire(busy)
    with repeating(lease.renew, LEASE_SECONDS / _RENEWALS_IN_A_LEASE, at_end=lease.release):
        yield


class _Lease:
    def __init__(self, path: RemotePath) -> None:
        self._path = path
        self._name = uuid.uuid4().hex

    def acquire(self, busy: str | None) -> None:
        """A lease that is renewed has a living holder; one that runs out had a dead one."""
        first = self._read()
        while True:
            held = self._read()
            if held is None or held[1] < time.time():
                with suppress(FileExistsError):
                    self._write(only_if_absent=held is None)
                if self._is_ours():
                    return
            elif busy and held != first:
                raise BusyError(busy)
            time.sleep(LEASE_SECONDS / _RENEWALS_IN_A_LEASE / 4)

    def renew(self) -> None:
        with suppress(StorageError):
            if self._is_ours():
                self._write()

    def release(self) -> None:
        with suppress(StorageError):
            if self._is_ours():
                self._path.unlink()

    def _is_ours(self) -> bool:
        held = self._read()
        return held is not None and held[0] == self._name

    def _write(self, *, only_if_absent: bool = False) -> None:
        text = f"{self._name} {time.time() + LEASE_SECONDS}"
        self._path.write_bytes(text.encode(), only_if_absent=only_if_absent)

    def _read(self) -> tuple[str, float] | None:
        try:
            name, expiry = self._path.read_bytes().decode().split()
        except FileNotFoundError:
            return None
        return name, float(expiry)
