"""What the names of files and folders say."""

import re
import unicodedata

from unstyle.shards.format import Split
from unstyle.shards.sources.catalog import UNDIVIDED

SPLIT_WORDS = {
    "train": Split.TRAIN,
    "crossval": Split.VALIDATION,
    "val": Split.VALIDATION,
    "valid": Split.VALIDATION,
    "validation": Split.VALIDATION,
    "test": Split.TEST,
}

# What may stand between a domain and its classes: a split, Office-31's `images`, or the `full`
# folder of VLCS, which repeats the splits beside it.
MIDDLE_FOLDERS: dict[str, int] = {**SPLIT_WORDS, "images": UNDIVIDED, "full": 0}

# Formats that cannot be read are here too, so that their files are reported and not overlooked.
_IMAGE_SUFFIXES = tuple(
    ".avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .jxl .mpo .pbm .pgm .png .ppm .svg "  # noqa: SIM905
    ".tif .tiff .webp".split()
)


def is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGE_SUFFIXES)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def canonical(name: str) -> str:
    """Accents, which macOS spells its own way and an ASCII locale leaves as escaped bytes."""
    text = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return unicodedata.normalize("NFC", text)


def path_parts(path: str) -> list[str]:
    """The folders and the file of a path that was written on any system."""
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def split_named_in(name: str) -> Split | None:
    """The last word that names a split, since a domain's name comes before it."""
    words = reversed(re.split(r"[\W_]+", name.lower()))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
