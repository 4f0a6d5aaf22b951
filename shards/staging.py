"""Making a packed folder appear whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unstyle.core.errors import InputError
from unstyle.core.files import commit, locked
from unstyle.shards.format import INDEX, MANIFEST

_STAGING = ".partial"


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder. If it gains a manifest, its files move to `folder`, that one last."""
    staging = folder / _STAGING
    _require_vacant(folder)
    with locked(staging / "lock", busy=f"another process is packing into {folder}; wait for it"):
        try:
            for abandoned in _packed_files(folder) + _packed_files(staging):
                abandoned.unlink()
            yield staging
            if not (staging / MANIFEST).exists():
                return
            for path in [*_packed_files(staging), staging / MANIFEST]:
                commit(path, folder / path.name)
        except OSError as error:
            raise InputError(
                f"cannot write in {folder}: {error.strerror}; put that right and pack again"
            ) from error
        finally:
            if not (folder / MANIFEST).exists():
                for moved in _packed_files(folder):
                    moved.unlink()
            shutil.rmtree(staging, ignore_errors=True)


def _require_vacant(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} already holds a data set; delete it or choose another folder")
    # Only a pack that was killed while moving its files leaves some beside the staging folder.
    ours = _packed_files(folder) if (folder / _STAGING / MANIFEST).exists() else []
    if any(path not in ours for path in folder.glob("[!.]*")):
        raise InputError(f"{folder} is not empty; choose a new or empty folder")


def _packed_files(folder: Path) -> list[Path]:
    return [*folder.glob("shard-??????.tar"), *folder.glob(INDEX)]
