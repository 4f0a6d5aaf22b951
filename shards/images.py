"""Reading image files as people save them, into a form on which every decoder agrees."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from unstyle.core.errors import first_line
from unstyle.shards.parallel import map_on_cores

MAX_PIXELS = 120_000_000
MAX_SIDE = 32_768
MAX_FILE_BYTES = 2**30

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "PPM")
_JPEG_FORMATS = ("JPEG", "MPO")  # cameras write MPO: a JPEG with more pictures after it
_PNG_BIT_DEPTH_OFFSET = 24
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_JPEG_SCAN = b"\xff\xda"
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels or {MAX_SIDE} pixels a side"
_NO_MEMORY = "too large for the memory at hand"

# The limits above take its place.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnusableImageError(Exception):
    """Its message is the cause, in a few words."""


@dataclass(frozen=True)
class Encoded:
    """An upright, opaque, 8-bit JPEG or PNG."""

    data: bytes
    extension: str
    width: int
    height: int


def standardize_all(paths: Iterable[Path]) -> Iterator[Encoded | UnusableImageError]:
    """Each file's standard form, or why it has none, in order. Pillow decodes outside the GIL."""

    def attempt(path: Path) -> Encoded | UnusableImageError:
        try:
            return standardize(path)
        except UnusableImageError as error:
            return error

    return map_on_cores(attempt, paths)


def standardize(path: Path) -> Encoded:
    return standardize_bytes(read_image(path))


def standardize_bytes(data: bytes) -> Encoded:
    """Decode the whole file, to prove that it can be. An ordinary file keeps its bytes."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        size = image.size
        if not is_within_limits(image):
            raise Image.DecompressionBombError
        extension = "jpg" if image.format in _JPEG_FORMATS else "png"
        if _is_ordinary(image, data):
            image.draft("L", (1, 1))  # a JPEG is still read to its end, but is not rendered whole
            image.load()
            return Encoded(data, extension, *size)
        if image.mode == "I" and image.format == "TIFF":
            raise UnusableImageError("signed or 32-bit grey levels, which have no set white")
        plain = _as_seen(image)
    except UnusableImageError:
        raise
    except UnidentifiedImageError:
        raise UnusableImageError("not an image in a supported format") from None
    except Image.DecompressionBombError:
        raise UnusableImageError(_TOO_LARGE) from None
    except MemoryError:
        raise UnusableImageError(_NO_MEMORY) from None
    except Exception as error:  # Pillow's readers raise many types on damaged data
        raise UnusableImageError(f"damaged: {first_line(error)}") from error
    return encode(plain, extension)


def is_within_limits(image: Image.Image) -> bool:
    return image.width * image.height <= MAX_PIXELS and max(image.size) <= MAX_SIDE


def encode(plain: Image.Image, extension: str) -> Encoded:
    """An RGB picture as `jpg` or `png`."""
    buffer = io.BytesIO()
    if extension == "jpg":
        plain.save(buffer, "JPEG", quality=95, subsampling=0)
    else:
        plain.save(buffer, "PNG", compress_level=3)
    return Encoded(buffer.getvalue(), extension, *plain.size)


def read_image(path: str | Path, span: tuple[int, int] | None = None) -> bytes:
    """The whole file, or the part that `span` gives as an offset and a size."""
    try:
        offset, size = span or (0, os.stat(path).st_size)  # noqa: PTH116  # a Path is slow to make
        if size == 0:
            raise UnusableImageError("empty file")
        if size > MAX_FILE_BYTES:
            raise UnusableImageError(f"over the limit of {MAX_FILE_BYTES >> 30} GiB for a file")
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)
    except MemoryError:
        raise UnusableImageError(_NO_MEMORY) from None
    except OSError as error:
        raise UnusableImageError(f"cannot be read: {error.strerror}") from error


def _is_ordinary(image: Image.Image, data: bytes) -> bool:
    if image.format == "PNG":
        # Pillow skips the checksums when it decodes, and other decoders do not.
        Image.open(io.BytesIO(data)).verify()
        if data[_PNG_BIT_DEPTH_OFFSET] != 8 or image.has_transparency_data or _PNG_END not in data:
            return False
    elif image.format not in _JPEG_FORMATS or not _has_tidy_header(data):
        return False
    return image.mode in ("RGB", "L") and image.getexif().get(ExifTags.Base.Orientation, 1) == 1


def _has_tidy_header(jpeg: bytes) -> bool:
    """Pillow passes over stray bytes between a JPEG's segments, and DALI refuses them."""
    at = 2
    while jpeg.startswith(b"\xff", at) and not jpeg.startswith(_JPEG_SCAN, at):
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return jpeg.startswith(_JPEG_SCAN, at)


def _as_seen(image: Image.Image) -> Image.Image:
    """The picture that a viewer shows: upright, on white, in 8-bit RGB."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow would clip these to white. Floating-point images run from 0 to 1.
        levels = np.asarray(image) * 255.0 if image.mode == "F" else np.asarray(image) / 257
        if not 0 <= levels.min() <= levels.max() <= 255:
            raise ValueError("its grey levels fit neither 16 bits nor 0 to 1")
        image = Image.fromarray(levels.round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()  # profiles and tags describe the original
    return image
