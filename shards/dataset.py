"""Reading a packed data set."""

import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from unstyle.core.errors import InputError, unknown
from unstyle.shards.format import Manifest, Split, StoredFile

Rows = NDArray[np.int64]


class ShardSet:
    """Random access to the images of a packed folder, by their rows in its index."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder)
        self._verify_file(self.manifest.index)
        self.index: NDArray[np.void] = np.load(folder / self.manifest.index.name, mmap_mode="r")
        self._domains = list(self.manifest.domains.values())
        self._starts = np.cumsum([0] + [domain.images for domain in self._domains])

    def rows(self, domain: str, split: Split | None = None) -> Rows:
        """The domain's rows: all of them, or those in any of `split`."""
        names = list(self.manifest.domains)
        if domain not in names:
            raise unknown("domain", domain, names)
        start, end = self._starts[names.index(domain) :][:2]
        if split is None:
            return np.arange(start, end)
        return start + np.flatnonzero(self.index["splits"][start:end] & split.value)

    def read(self, row: int) -> bytes:
        """The image's JPEG or PNG file."""
        sample = self.index[row]
        domain = self._domains[np.searchsorted(self._starts, row, side="right") - 1]
        path = self.folder / domain.shards[sample["shard"]].name
        try:
            with path.open("rb", buffering=0) as file:
                file.seek(sample["offset"])
                data = file.read(sample["size"])
        except OSError as error:
            raise _unusable(path, f"cannot be read ({error.strerror})") from error
        if zlib.crc32(data) != sample["crc32"]:
            raise _unusable(path, f"is damaged at sample {row}")
        return data

    def verify(self, domains: Iterable[str]) -> None:
        """Check every byte of these domains' shards against the manifest."""
        shards = [shard for name in domains for shard in self.manifest.domains[name].shards]
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._verify_file, shards))

    def _verify_file(self, expected: StoredFile) -> None:
        path = self.folder / expected.name
        try:
            found = StoredFile.describe(path)
        except OSError as error:
            raise _unusable(path, f"cannot be read ({error.strerror})") from error
        if found.bytes != expected.bytes:
            raise _unusable(path, f"is damaged: {found.bytes} bytes instead of {expected.bytes}")
        if found.sha256 != expected.sha256:
            raise _unusable(path, "is damaged: its checksum differs from the manifest's")


def _unusable(path: Path, cause: str) -> InputError:
    return InputError(f"{path} {cause}; copy it again or pack again")


class Summary(TypedDict):
    classes: list[str]
    domains: dict[str, int]
    class_counts: dict[str, dict[str, int]]
    split_counts: dict[str, dict[str, int]]
    rejected: list[dict[str, str]]
    unlisted: int
    shards: int
    bytes: int
    fingerprint: str


def inspect(shards: str | Path, *, verify: bool = False) -> Summary:
    """Count a packed data set by domain, class and split, and list the files left out.

    With `verify`, also check every shard against its checksum.
    """
    data = ShardSet(Path(shards))
    manifest = data.manifest
    if verify:
        data.verify(manifest.domains)

    def class_counts(domain: str) -> dict[str, int]:
        labels = data.index["label"][data.rows(domain)]
        counts = np.bincount(labels, minlength=len(manifest.classes))
        return dict(zip(manifest.classes, counts.tolist(), strict=True))

    def split_counts(domain: str) -> dict[str, int]:
        splits = Split.__members__.items()
        return {name.lower(): len(data.rows(domain, split)) for name, split in splits}

    files = [shard for domain in manifest.domains.values() for shard in domain.shards]
    return Summary(
        classes=manifest.classes,
        domains={name: domain.images for name, domain in manifest.domains.items()},
        class_counts={name: class_counts(name) for name in manifest.domains},
        split_counts={name: split_counts(name) for name in manifest.domains},
        rejected=[asdict(reject) for reject in manifest.rejected],
        unlisted=manifest.unlisted,
        shards=len(files),
        bytes=sum(file.bytes for file in files),
        fingerprint=manifest.fingerprint,
    )
