"""What a packed data set holds besides its tars: the manifest and the index."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field, replace
from enum import IntFlag
from pathlib import Path
from typing import Self

import numpy as np

from unstyle.core.errors import InputError
from unstyle.core.places import Place

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
INDEX = "index.npy"
DUPLICATES = "duplicates.json"
BORROWED = "source/"  # leads the name of a tar that is indexed in place
NO_LABEL = 2**32 - 1  # of every image of a domain that has no classes

# A row for each image, domain after domain in the manifest's order.
INDEX_ROW = np.dtype(
    [
        ("shard", "<u4"),  # among the domain's shards
        ("offset", "<u8"),  # of the image's bytes in that tar
        ("size", "<u4"),
        ("crc32", "<u4"),
        ("width", "<u2"),
        ("height", "<u2"),
        ("label", "<u4"),
        ("splits", "u1"),
    ]
)


class Split(IntFlag):
    """The lists that name an image. PACS's test lists repeat its other two."""

    TRAIN = 1
    VALIDATION = 2
    TEST = 4
    ONE_SHOT = 8  # labelled when its domain is the target of semi-supervised adaptation
    THREE_SHOTS = 16


@dataclass(frozen=True)
class StoredFile:
    name: str
    bytes: int
    sha256: str

    @classmethod
    def describe(cls, path: Path, name: str | None = None) -> Self:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(name or path.name, path.stat().st_size, digest)


@dataclass(frozen=True)
class Domain:
    images: int
    shards: list[StoredFile]


@dataclass(frozen=True)
class Reject:
    file: str
    cause: str


@dataclass(frozen=True)
class Manifest:
    classes: list[str]
    domains: dict[str, Domain]
    index: StoredFile
    rejected: list[Reject]
    unlisted: int  # images left out because no split list names them
    unlisted_domains: list[str] = field(default_factory=list)  # left out whole
    format_version: int = 1  # the oldest that reads it right: 2 with unlabelled images or a source
    source: str | None = None  # the path from this folder to the tars that are indexed in place

    @property
    def fingerprint(self) -> str:
        """Equal for two data sets exactly when they train alike."""
        facts = asdict(self)
        content = json.dumps([facts["classes"], facts["domains"], facts["index"]])
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def borrowing(self, source: Path, folder: Path) -> Self:
        """The manifest of a `folder` that indexes tars under `source`. The two move together."""
        path = os.path.relpath(source.resolve(), folder.resolve())
        return replace(self, source=path, format_version=2)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def read(cls, folder: Place) -> Self:
        path = folder / MANIFEST
        try:
            facts = json.loads(path.read_bytes())
            if facts["format_version"] > FORMAT_VERSION:
                raise InputError(f"{folder} is in a newer format; upgrade unstyle")
            return cls(
                classes=facts["classes"],
                domains={
                    name: Domain(domain["images"], [StoredFile(**s) for s in domain["shards"]])
                    for name, domain in facts["domains"].items()
                },
                index=StoredFile(**facts["index"]),
                rejected=[Reject(**reject) for reject in facts["rejected"]],
                unlisted=facts["unlisted"],
                unlisted_domains=facts.get("unlisted_domains", []),
                format_version=facts["format_version"],
                source=facts.get("source"),
            )
        except OSError as error:
            raise InputError(
                f"cannot read {path}: {error.strerror}; give a folder that `unstyle pack` finished"
            ) from error
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is damaged; copy it again or pack again") from error
