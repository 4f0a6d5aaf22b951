"""Packing a folder of images into shards."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from unstyle.core.errors import InputError
from unstyle.core.files import commit, locked
from unstyle.shards.dataset import Summary, inspect
from unstyle.shards.format import INDEX, MANIFEST, Manifest, Reject
from unstyle.shards.images import Encoded, standardize_all
from unstyle.shards.sources.folders import Entry, scan
from unstyle.shards.sources.lists import apply_lists
from unstyle.shards.writer import ShardWriter

_STAGING = ".partial"


def pack(
    source: str | Path,
    shards: str | Path,
    *,
    lists: str | Path | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Summary:
    """Pack `source/DOMAIN/CLASS/FILE` into the new or empty folder `shards`.

    Args:
        lists: A folder of split lists. Only the images that they name are packed.
        on_progress: Called with the number of images done and their total.

    Returns:
        What `inspect` says of the result. Files that cannot be decoded are under `rejected`.
    """
    found, rejected = scan(Path(source))
    strays = len(rejected)
    entries = found if lists is None else apply_lists(found, Path(lists))
    classes = _class_names(entries)
    labels = {key: label for label, key in enumerate(classes)}
    entries = sorted(entries, key=_shuffled_within_domain)

    with _staged(Path(shards)) as staging, closing(ShardWriter(staging, len(entries))) as writer:
        images = standardize_all(entry.path for entry in entries)
        for done, (entry, image) in enumerate(zip(entries, images, strict=True), start=1):
            if isinstance(image, Encoded):
                writer.add(entry, labels[entry.class_key], image)
            else:
                rejected.append(Reject(entry.name, str(image)))
            if on_progress:
                on_progress(done, len(entries))
        domains, index = writer.finish()
        for reject in rejected[strays:]:
            if (domain := reject.file.partition("/")[0]) not in domains:
                raise InputError(
                    f"no image in {Path(source, domain)} can be decoded ({reject.file}: "
                    f"{reject.cause}); convert them to JPEG or PNG, or move that domain away"
                )
        rejected.sort(key=lambda reject: reject.file)
        unlisted = len(found) - len(entries)
        manifest = Manifest(list(classes.values()), domains, index, rejected, unlisted)
        manifest.write(staging / MANIFEST)
    return inspect(shards)


def _class_names(entries: Sequence[Entry]) -> dict[str, str]:
    """Each class's name by its key, in the order of the labels."""
    spellings: dict[tuple[str, str], str] = {}
    for domain, name in sorted({tuple(entry.name.split("/")[:2]) for entry in entries}):
        if (other := spellings.setdefault((domain, name.casefold()), name)) != name:
            raise InputError(
                f"the classes {other!r} and {name!r} of {domain} differ only in letter case; "
                "merge the folders or rename one"
            )
    names = {key: name for (_, key), name in reversed(spellings.items())}
    return dict(sorted(names.items()))


def _shuffled_within_domain(entry: Entry) -> tuple[str, bytes]:
    """Mixes the classes for readers that stream the tars, the same way on every machine."""
    name = f"{entry.class_key}/{entry.name.rpartition('/')[2]}"
    return entry.domain, hashlib.blake2b(os.fsencode(name), digest_size=8).digest()


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder whose files move into `folder` on success, the manifest last."""
    staging = folder / _STAGING
    _require_vacant(folder)
    with locked(staging / "lock", busy=f"another process is packing into {folder}; wait for it"):
        try:
            for abandoned in _packed_files(folder) + _packed_files(staging):
                abandoned.unlink()
            yield staging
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
