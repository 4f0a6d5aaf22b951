import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from tests.support import distance, encode, picture
from unstyle.shards.decoders import open_decoder
from unstyle.shards.images import UnusableImageError, standardize

COLOUR = picture()
GREY = COLOUR.convert("L")


def rotated(kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode(COLOUR.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)


def ink():
    """Black on a transparent ground, whose darkness is all in its alpha."""
    image = Image.new("RGBA", GREY.size)
    image.putalpha(Image.fromarray(255 - np.asarray(GREY)))
    return image


AWKWARD = {
    "cmyk": (encode(COLOUR.convert("CMYK"), "JPEG", quality=95), COLOUR),
    "progressive": (encode(COLOUR, "JPEG", progressive=True, quality=95), COLOUR),
    "stray bytes": (encode(COLOUR, "JPEG").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1), COLOUR),
    "png without its last checksum": (encode(COLOUR, "PNG")[:-4], COLOUR),
    "rotated jpeg": (rotated("JPEG"), COLOUR),
    "rotated png": (rotated("PNG"), COLOUR),
    "camera mpo": (encode(COLOUR, "MPO", save_all=True, append_images=[GREY], quality=95), COLOUR),
    "transparent": (encode(ink(), "PNG"), GREY),
    "grey jpeg": (encode(GREY, "JPEG"), GREY),
    "grey png": (encode(GREY, "PNG"), GREY),
    "16 bits": (encode(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), "PNG"), GREY),
    "float": (encode(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"), GREY),
    "palette": (encode(GREY.convert("P"), "PNG"), GREY),
    "gif": (encode(GREY, "GIF"), GREY),
    "webp": (encode(COLOUR, "WEBP", lossless=True), COLOUR),
    "tiff": (encode(COLOUR, "TIFF"), COLOUR),
    "bmp": (encode(COLOUR, "BMP"), COLOUR),
}


@pytest.mark.parametrize("decoder", ["dali", "torchvision"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_every_decoder_sees_what_a_viewer_shows(kind, decoder, tmp_path):
    content, expected = AWKWARD[kind]
    (tmp_path / "named.jpg").write_bytes(content)
    image = standardize(tmp_path / "named.jpg")
    [pixels] = open_decoder(decoder, torch.device("cpu")).decode([image.data])
    assert (image.width, image.height) == expected.size
    assert distance(pixels.numpy(), expected.convert("RGB")) < 4


@pytest.mark.parametrize(("kind", "extension"), [("JPEG", "jpg"), ("PNG", "png")])
def test_an_ordinary_file_keeps_its_bytes(kind, extension, tmp_path):
    (tmp_path / "file").write_bytes(content := encode(COLOUR, kind))
    image = standardize(tmp_path / "file")
    assert (image.data, image.extension) == (content, extension)


def with_a_bad_checksum():
    content = bytearray(encode(COLOUR, "PNG"))
    content[content.rindex(b"IEND") - 5] ^= 1
    return bytes(content)


def too_many_pixels():
    buffer = io.BytesIO()
    Image.new("1", (11_000, 11_000)).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty file"),
        (b"<html>404 Not Found</html>", "not an image"),
        (encode(picture(400, 400), "JPEG")[:-300], "truncated"),
        (encode(picture(400, 400), "JPEG", progressive=True)[:-300], "truncated"),
        (encode(COLOUR, "PNG")[:-300], "damaged"),
        (with_a_bad_checksum(), "checksum"),
        (encode(GREY.convert("I"), "TIFF"), "32-bit grey levels"),
        (too_many_pixels(), "over the limit of 120 megapixels"),
        (encode(Image.new("L", (40_000, 1)), "PNG"), "32768 pixels a side"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_has_a_cause(content, cause, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UnusableImageError, match=cause):
        standardize(tmp_path / "file")
