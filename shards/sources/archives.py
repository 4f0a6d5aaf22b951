"""Zip and tar files, as downloaded."""

import logging
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from unstyle.core.errors import InputError, first_line
from unstyle.shards.sources.folders import Folder, require_shallow
from unstyle.shards.sources.layout import Tree
from unstyle.shards.sources.names import is_clutter, is_image, path_parts
from unstyle.shards.sources.spool import Expansion, Spool

log = logging.getLogger(__name__)

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

MAX_HEADER_BYTES = 2**20
MAX_DIRECTORY_BYTES = 2**29

_UNPACK = "unpack it and give the folder"
_EXTENDED = (b"x", b"X", b"g", b"L", b"K")  # the types of pax headers and GNU long names
_DAMAGE = (
    OSError,
    NotImplementedError,
    EOFError,
    RecursionError,  # tarfile recurses for each extended header
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


class BoundedMember(tarfile.TarInfo):
    """tarfile reads an extended header or a long name into memory, whatever size it claims."""

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:  # its hook for subclasses
        if self.type in _EXTENDED and self.offset + self.size - tar.offset > MAX_HEADER_BYTES:
            # Not a ReadError, after which tarfile tries the next compression.
            raise tarfile.TarError(f"a member's header is over {MAX_HEADER_BYTES >> 20} MiB")
        return super()._proc_member(tar)  # type: ignore[misc]


def read_archive(path: Path, named: Folder, tree: Tree, spool: Spool) -> None:
    with unpacking(path):
        for name, stream in archive_files(path):
            if is_image(name):
                *folder, file = path_parts(name)
                tree.add(tuple(folder), file, spool.path, spool.add(stream), named)
            elif name.lower().endswith(ARCHIVE_SUFFIXES):
                log.warning("Skipped %s in %s: unpack it to include its images", name, path)


def without_ending(path: Path) -> Path:
    ending = next(filter(path.name.lower().endswith, ARCHIVE_SUFFIXES), path.suffix)
    return path.with_name(path.name[: -len(ending)])


def archive_files(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    return _zip_files(path) if path.suffix.lower() == ".zip" else _tar_files(path)


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(
            f"cannot unpack {path}: {first_line(error)}; put that right or download it again"
        ) from error


def tar_members(path: Path, tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """The regular files, without system and hidden ones."""
    expansion = Expansion(path)
    while member := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]  # or it would keep millions
        expansion.add(tar.offset - member.offset)
        is_plain = member.isfile() and not member.issparse()
        if not member.isdir() and _is_wanted(path, member.name, is_plain=is_plain):
            yield member
    # tarfile takes a damaged or missing header for the end of the archive.
    assert tar.fileobj is not None
    tar.fileobj.seek(tar.offset)
    if set(tar.fileobj.read(2**20)) != {0}:
        raise tarfile.ReadError(f"it is cut short or damaged at byte {tar.offset}")


def _tar_files(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(path, tarinfo=BoundedMember) as tar:
        for member in tar_members(path, tar):
            if stream := tar.extractfile(member):
                yield member.name, stream


def _zip_files(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if _directory_bytes(path) > MAX_DIRECTORY_BYTES:
        raise InputError(
            f"the list of files in {path} is over {MAX_DIRECTORY_BYTES >> 20} MiB; {_UNPACK}"
        )
    try:
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")  # macOS does not flag its UTF-8
    except UnicodeDecodeError:
        raise InputError(f"the names in {path} are not UTF-8; {_UNPACK}") from None
    with archive:
        Expansion(path).add(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            is_plain = not stat.S_ISLNK(member.external_attr >> 16)
            if member.is_dir() or not _is_wanted(path, member.filename, is_plain=is_plain):
                continue
            # zipfile bounds its memory for no other method.
            is_readable = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not is_readable or member.flag_bits & 1:
                raise InputError(f"{path} is encrypted or not compressed with Deflate; {_UNPACK}")
            with archive.open(member) as stream:
                yield member.filename, stream


def _directory_bytes(path: Path) -> int:
    """zipfile holds the whole directory in memory, and has no public way to size it first."""
    with path.open("rb") as file:
        end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
    return end[zipfile._ECD_SIZE] if end else 0  # type: ignore[attr-defined]


def _is_wanted(archive: Path, name: str, *, is_plain: bool) -> bool:
    parts = path_parts(name)
    if ".." in parts:
        raise InputError(f"{archive}: {name!r} leads outside the archive; make it again without ..")
    if not parts or any(map(is_clutter, parts)):
        return False
    require_shallow(archive, len(parts) - 1)
    if not is_plain and (is_image(name) or "." not in parts[-1]):
        raise InputError(f"{archive}: {name!r} is a link or a special file; {_UNPACK}")
    return is_plain
