"""Local copies of a store's shards, shared by the processes of a node and bounded in size."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from unstyle.core.errors import InputError
from unstyle.core.locks import BusyError, locked
from unstyle.core.places import RemotePath
from unstyle.shards.format import StoredFile

FOLDER_VARIABLE = "UNSTYLE_CACHE"
SIZE_VARIABLE = "UNSTYLE_CACHE_GB"

_DEFAULT_GB = 20
_DOWNLOADS = 3  # of a file that arrives damaged; the store's client retries lost connections


def cache_bytes() -> int:
    text = os.environ.get(SIZE_VARIABLE) or _DEFAULT_GB
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise InputError(f"{SIZE_VARIABLE} cannot be {text!r}; give a number") from None


class NodeCache:
    """Files are named by their checksums, and the one unused for longest leaves first."""

    def __init__(self) -> None:
        # Not the home folder, which the nodes of a cluster often share.
        default = f"/var/tmp/unstyle-{os.getuid()}"
        self.folder = Path(os.environ.get(FOLDER_VARIABLE) or default).expanduser()
        self.capacity = cache_bytes()
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error.strerror) from error
        if self.folder.stat().st_uid != os.getuid():
            raise self._unusable("it is another user's")

    def open(self, source: RemotePath, expected: StoredFile) -> BinaryIO:
        """The file, fetched if need be. It stays readable while open, even if it is evicted."""
        path = self._path(expected)
        with suppress(FileNotFoundError):
            return _used(path)
        with locked(self._lock_of(path), busy=None):
            with suppress(FileNotFoundError):
                return _used(path)  # another process has fetched it meanwhile
            partial = path.with_suffix(".partial")
            try:
                self._reserve(partial, expected.bytes)
                _download(source, partial, expected)
                file = _used(partial)
                partial.replace(path)
                return file
            finally:
                partial.unlink(missing_ok=True)

    def discard(self, expected: StoredFile) -> None:
        self._path(expected).unlink(missing_ok=True)

    def _path(self, expected: StoredFile) -> Path:
        # The name gives the size, so that a download counts in full from its start.
        return self.folder / f"{int(expected.sha256, 16):064x}-{expected.bytes:d}.cached"

    def _reserve(self, partial: Path, size: int) -> None:
        if size > self.capacity:
            raise InputError(f"a shard of {size} bytes is over {SIZE_VARIABLE}; raise that")
        with locked(self.folder / "locks" / "room", busy=None):
            partial.touch()
            files = []
            for path in self.folder.glob("?" * 64 + "-*.*"):
                with suppress(FileNotFoundError):
                    files.append((path.stat().st_mtime_ns, int(path.stem[65:]), path))
            excess = sum(size for _, size, _ in files) - self.capacity
            for _, size, path in sorted(files):
                if excess > 0 and path != partial and self._evict(path):
                    excess -= size

    def _evict(self, path: Path) -> bool:
        with suppress(BusyError), locked(self._lock_of(path), busy="it is being fetched"):
            path.unlink(missing_ok=True)
            return True
        return False

    def _lock_of(self, path: Path) -> Path:
        return self.folder / "locks" / path.stem

    def _unusable(self, cause: str | None) -> InputError:
        return InputError(f"cannot cache shards in {self.folder}: {cause}; set {FOLDER_VARIABLE}")


def _used(path: Path) -> BinaryIO:
    file = path.open("rb", buffering=0)
    os.utime(file.fileno())
    return file


def _download(source: RemotePath, partial: Path, expected: StoredFile) -> None:
    for _ in range(_DOWNLOADS):
        source.download(partial)
        if StoredFile.describe(partial).sha256 == expected.sha256:
            return
    raise InputError(f"{source} is damaged: its checksum differs; copy it again or pack again")
