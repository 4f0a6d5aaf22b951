"""`predict` and `translate` see a file as `evaluate` sees it once it is packed."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from tests.support import distance, encode, picture, write_files
from unstyle.core.preprocessing import Preprocessing
from unstyle.launch.image_files import decoder_on, file_batches
from unstyle.shards.augmentation import centre_boxes
from unstyle.shards.colour import to_network_input
from unstyle.shards.cropper import Cropper
from unstyle.shards.decoders import open_decoder
from unstyle.shards.images import UnusableImageError, standardize

CPU, VIEW = torch.device("cpu"), Preprocessing(32, 37)
TURNED = Image.Exif()
TURNED[ExifTags.Base.Orientation] = 6
PNG, JPEG = encode(picture(), "PNG"), encode(picture(301, 200), "JPEG")

USABLE = {
    "plain.jpg": JPEG,
    "plain.png": PNG,
    "grey.jpg": encode(picture().convert("L"), "JPEG"),
    "cmyk.jpg": encode(picture().convert("CMYK"), "JPEG"),
    "turned.png": encode(picture(), "PNG", exif=TURNED),
    "turned.jpg": encode(picture(), "JPEG", exif=TURNED),
    "clear.png": encode(Image.new("RGB", (9, 9)), "PNG", transparency=(0, 0, 0)),
    "deep.png": encode(Image.new("I;16", (9, 9), 30000), "PNG"),
    "other.webp": encode(picture(), "WEBP"),
}
UNUSABLE = {
    "empty.jpg": b"",
    "text.jpg": b"not an image",
    "cut.jpg": JPEG[: len(JPEG) // 2],
    "checksum.png": PNG[:-16] + bytes(4) + PNG[-12:],
    "wide.png": encode(Image.new("L", (40000, 1)), "PNG"),
}


@pytest.mark.parametrize("name", USABLE)
def test_a_file_gives_the_pixels_of_its_packed_form(name, tmp_path):
    path = write_files(tmp_path, {name: USABLE[name]}) / name
    [batch], packed = file_batches([path], CPU, VIEW), standardize(path)
    sizes, cropper = np.array([[packed.height, packed.width]]), Cropper(open_decoder("auto", CPU))
    crops = cropper.crop(lambda _: packed.data, [0], sizes, centre_boxes(sizes, VIEW), 32)
    allowed = 0.02 if name == "turned.jpg" else 0  # a level, as packing compresses that one again
    assert distance(batch.images, to_network_input(crops, VIEW)) <= allowed


def test_scoring_on_a_cpu_sees_the_pixels_that_training_does(tmp_path):
    files = [standardize(path).data for path in write_files(tmp_path, USABLE).iterdir()]
    scored, trained = decoder_on("cpu").decode(files), open_decoder("auto", CPU).decode(files)
    torch.testing.assert_close(scored, trained, atol=0, rtol=0)


def test_a_file_that_packing_rejects_is_rejected_for_the_same_cause(tmp_path):
    files = UNUSABLE | {"plain.png": PNG}
    write_files(tmp_path, files)
    [batch] = file_batches([tmp_path / name for name in files], CPU, VIEW)
    assert (len(batch.images), batch.errors[-1][1]) == (1, None)
    for path, cause in batch.errors[:-1]:
        with pytest.raises(UnusableImageError) as raised:
            standardize(path)
        assert cause == str(raised.value)
