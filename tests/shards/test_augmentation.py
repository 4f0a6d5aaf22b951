import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as tv

from tests.support import distance, encode, picture
from unstyle.core.preprocessing import Preprocessing
from unstyle.shards.augmentation import AugmentOptions, centre_boxes, draw_augmentation
from unstyle.shards.colour import convert_together, to_network_input
from unstyle.shards.cropper import Cropper
from unstyle.shards.decoders import open_decoder
from unstyle.shards.reduction import allowed_reductions
from unstyle.shards.resizing import crop_on_cpu, crop_with_matrices

ADJUST = [tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue]


@pytest.fixture(params=["dali", "torchvision"])
def decoder(request):
    return open_decoder(request.param, torch.device("cpu"))


@pytest.fixture(params=[crop_on_cpu, crop_with_matrices])
def resize_boxes(request):
    return request.param


def draw(sizes, **options):
    random, sizes = np.random.default_rng(0), np.array(sizes)
    return draw_augmentation(AugmentOptions(**options), random, sizes, len(sizes), slice(None))


def same_distribution(first, second):
    """Kolmogorov and Smirnov's test at p = 0.001."""
    points = np.concatenate([first, second])
    below = [np.searchsorted(np.sort(own), points, "right") / len(own) for own in (first, second)]
    return np.abs(below[0] - below[1]).max() < 1.95 * np.sqrt(2 / len(first))


@pytest.mark.parametrize("options", [{}, {"jitter": 1.0, "hue": 0.5, "grey": 0.3}, {"hue": 0}])
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_colour_agrees_with_torchvision(options, as_on_a_gpu):
    crops = torch.randint(256, (150, 64, 64, 3), generator=torch.Generator().manual_seed(0)).byte()
    crops[::3] = crops[::3].clamp(min=230)  # paper
    crops[1::7] = crops[1::7, ..., :1]  # no hue at all
    _, changes = draw([(64, 64)] * len(crops), **options)
    view = Preprocessing(64, None)
    found = to_network_input(crops, view, changes)
    if as_on_a_gpu:
        found = convert_together(crops.permute(0, 3, 1, 2), view, changes)
    assert found.is_contiguous(memory_format=torch.channels_last)
    for number, crop in enumerate(crops):
        image = crop.permute(2, 0, 1) / 255
        for kind in changes.order[number]:
            image = ADJUST[kind](image, changes.amounts[number, kind])
        if changes.grey[number]:
            image = tv.rgb_to_grayscale(image, 3)
        expected = tv.normalize(image, view.mean, view.std)
        torch.testing.assert_close(found[number], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(227, 227), (100, 180), (300, 40)])
def test_draws_have_torchvisions_distributions(size):
    count = 3000
    boxes, changes = draw([size] * count)
    torch.manual_seed(0)
    crop, jitter = v2.RandomResizedCrop(8, scale=(0.5, 1)), v2.ColorJitter(0.4, 0.4, 0.4, 0.4)
    image = torch.empty(3, *size)
    theirs = [crop.make_params([image]) | jitter.make_params([image]) for _ in range(count)]

    top, left, bottom, right = boxes.T
    ours = {"height": bottom - top, "width": abs(right - left)}
    ours |= {"top": top, "left": np.minimum(left, right)}
    for number, kind in enumerate(["brightness", "contrast", "saturation", "hue"]):
        ours[f"{kind}_factor"] = changes.amounts[:, number]
    for key, values in ours.items():
        assert same_distribution(values, np.array([drawn[key] for drawn in theirs])), key
    assert (left > right).mean() == pytest.approx(0.5, abs=0.03)
    assert len({tuple(order) for order in changes.order}) == 24


def noisy(width, height):
    """Fine detail, which shows a missing antialiasing filter."""
    noise = np.random.default_rng(0).integers(-60, 60, (height, width, 3))
    return tv.to_pil_image(
        (np.asarray(picture(width, height)) + noise).clip(0, 255).astype("uint8")
    )


@pytest.mark.parametrize("size", [48, 224])
def test_crops_agree_with_torchvision(decoder, resize_boxes, size):
    images = [noisy(227, 227), noisy(300, 200), noisy(227, 227), noisy(90, 130)] * 2
    boxes, _ = draw([image.size[::-1] for image in images])
    crops = resize_boxes(decoder.decode([encode(image, "PNG") for image in images]), boxes, size)
    for image, box, crop in zip(images, boxes.astype(int).tolist(), crops, strict=True):
        top, left, bottom, right = box
        extent = bottom - top, abs(right - left)
        expected = tv.resized_crop(image, top, min(left, right), *extent, [size, size])
        assert distance(crop.numpy(), tv.hflip(expected) if left > right else expected) < 0.6


@pytest.mark.parametrize("resize", [73, 64, None])
def test_the_test_view_agrees_with_torchvision(decoder, resize_boxes, resize):
    images = [noisy(227, 227), noisy(301, 200), noisy(40, 97), noisy(1, 1)]
    boxes = centre_boxes(
        np.array([image.size[::-1] for image in images]), Preprocessing(64, resize)
    )
    crops = resize_boxes(decoder.decode([encode(image, "PNG") for image in images]), boxes, 64)
    for image, crop in zip(images, crops, strict=True):
        expected = tv.center_crop(tv.resize(image, resize or [64, 64]), 64)
        assert np.abs(crop.numpy() - np.asarray(expected, int)).max() <= 1
        assert distance(crop.numpy(), expected) < 0.3


@pytest.mark.parametrize("size", [(227, 227), (4001, 2999), (30000, 3), (3, 30000), (50, 700)])
def test_a_cpu_resizes_any_box_as_pillow_does(size):
    """A bank's boxes cut through pixels, and a thin image is too long to resize whole."""
    image, sizes = picture(*size), np.array([size[::-1]])
    boxes = np.vstack([centre_boxes(sizes, Preprocessing(224, 256)), [[0.3, 0.6, *sizes[0]]]])
    crops = crop_on_cpu([torch.from_numpy(np.array(image))] * 2, boxes.astype(np.float32), 224)
    for crop, (top, left, bottom, right) in zip(crops, boxes.tolist(), strict=True):
        expected = image.resize((224, 224), Image.Resampling.BILINEAR, (left, top, right, bottom))
        assert np.abs(crop.numpy() - np.asarray(expected, int)).max() <= 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_reduced_image_gives_nearly_the_same_crops(kind):
    images = [noisy(227, 227), noisy(451, 333), noisy(700, 901), noisy(1503, 1301).convert("L")] * 3
    files, sizes = [encode(own, kind) for own in images], np.array([i.size[::-1] for i in images])
    reductions = allowed_reductions(AugmentOptions(), sizes, 48)
    assert reductions[:4].tolist() == [1, 2, 4, 8]
    request = files.__getitem__, range(len(files)), sizes, draw(sizes)[0], 48
    decoder = open_decoder("auto", torch.device("cpu"))
    cached, crops = Cropper(decoder, 10**8), Cropper(decoder).crop(*request, reductions)
    for whole, reduced in zip(cached.crop(*request), crops, strict=True):
        assert distance(whole.numpy(), reduced.numpy()) < 2
    for _ in range(2):
        assert torch.equal(cached.crop(*request, reductions), crops)


@pytest.mark.parametrize(
    "options", [{}, {"min_crop_area": 0.08}, {"crop": 0}, {"max_crop_ratio": 3}]
)
def test_a_reduction_leaves_every_crop_twice_its_pixels(options):
    sizes = np.random.default_rng(0).integers(20, 3000, (5000, 2))
    boxes, reductions = (
        draw(sizes, **options)[0],
        allowed_reductions(AugmentOptions(**options), sizes, 64),
    )
    sides = np.abs(boxes[:, 2:] - boxes[:, :2]).min(1)
    assert 127 <= (sides / reductions)[reductions > 1].min() < 140


def test_the_gpu_pipelines_are_well_formed():
    from unstyle.shards.decoders.dali import decoding

    placement = {"device_id": None, "num_threads": 1}
    assert b"mixed" in decoding(True, **placement).serialize()
