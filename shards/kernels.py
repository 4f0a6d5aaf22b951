"""Cropping and colouring a batch on a GPU, in a few Triton kernels whatever its images' sizes."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from unstyle.core.preprocessing import Preprocessing
from unstyle.shards.augmentation import BRIGHTNESS, CONTRAST, SATURATION, Boxes, ColourChanges

_PIXELS = 512  # for each program
_BRIGHTNESS, _CONTRAST, _SATURATION = map(constexpr, (BRIGHTNESS, CONTRAST, SATURATION))


def crop(images: Sequence[Tensor], boxes: Boxes, size: int) -> Tensor:
    """As `crop_images`, of contiguous images."""
    crops = images[0].new_empty(len(images), size, size, 3)
    table = np.array([(image.data_ptr(), *image.shape[:2]) for image in images])
    grid = triton.cdiv(size**2, _PIXELS), len(images)
    _resize[grid](_beside(crops, table), _beside(crops, boxes), crops, size, PIXELS=_PIXELS)
    return crops


def convert(crops: Tensor, view: Preprocessing, changes: ColourChanges | None) -> Tensor:
    """As `to_network_input`."""
    count, height, width, _ = crops.shape
    crops, grid = crops.contiguous(), (triton.cdiv(height * width, _PIXELS), count)
    result, plans, greys = torch.empty_like(crops, dtype=torch.float32), None, None
    common = height * width, *view.mean, *view.std
    if changes:
        amounts = np.take_along_axis(changes.amounts, changes.order, 1)
        plans = _beside(crops, np.column_stack([changes.order, amounts, changes.grey]).astype("f4"))
        sums = result.new_empty(grid[::-1])
        _colour[grid](crops, plans, None, sums, *common, PIXELS=_PIXELS, MEASURES=True)
        greys = sums.sum(1)
    _colour[grid](crops, plans, greys, result, *common, PIXELS=_PIXELS, MEASURES=False)
    return result.permute(0, 3, 1, 2)


def _beside(crops: Tensor, values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(crops.device, non_blocking=True)


@triton.jit
def _filter(edges: tensor, place: tensor, size: tensor) -> tuple[tensor, ...]:
    """A triangle that widens when shrinking: its centres, reach, first pixels and their number."""
    start = tl.load(edges)
    stride = (tl.load(edges + 2) - start) / size
    centre, reach = start + stride * (place + 0.5), tl.maximum(tl.abs(stride), 1.0)
    first = tl.floor(centre - reach + 0.5).to(tl.int32)
    return centre, reach, first, tl.ceil(2 * reach).to(tl.int32)


@triton.jit
def _weight(pixel: tensor, centre: tensor, reach: tensor, length: tensor) -> tensor:
    weight = tl.maximum(1 - tl.abs(pixel + 0.5 - centre) / reach, 0.0)
    return tl.where((pixel >= 0) & (pixel < length), weight, 0.0)


@triton.jit
def _resize(table: tensor, boxes: tensor, crops: tensor, size: tensor, PIXELS: constexpr) -> None:
    number, pixel = tl.program_id(1), tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    image = tl.load(table + 3 * number).to(tl.pointer_type(tl.uint8))
    height, width = tl.load(table + 3 * number + 1), tl.load(table + 3 * number + 2)
    y, reach_y, top, downs = _filter(boxes + 4 * number, pixel // size, size)
    x, reach_x, left, acrosses = _filter(boxes + 4 * number + 1, pixel % size, size)
    colour = tl.arange(0, 4)[None, :]
    total, weights = tl.zeros((PIXELS, 4), tl.float32), tl.zeros((PIXELS, 1), tl.float32)
    for down in range(downs):
        of_row = _weight(top + down, y, reach_y, height)
        for across in range(acrosses):
            weight = (of_row * _weight(left + across, x, reach_x, width))[:, None]
            at = 3 * ((top + down) * width + left + across)[:, None] + colour
            total += weight * tl.load(image + at, (weight > 0) & (colour < 3), other=0)
            weights += weight
    at = 3 * (number.to(tl.int64) * size * size + pixel)[:, None] + colour
    rounded = total / tl.maximum(weights, 1e-30) + 0.5
    tl.store(crops + at, rounded.to(tl.uint8), (pixel < size * size)[:, None] & (colour < 3))


@triton.jit
def _grey(red: tensor, green: tensor, blue: tensor) -> tensor:
    return 0.2989 * red + 0.587 * green + 0.114 * blue


@triton.jit
def _blended(own: tensor, other: tensor, share: tensor) -> tensor:
    return tl.minimum(tl.maximum(other + share * (own - other), 0.0), 255.0)


@triton.jit
def _turn_hue(red: tensor, green: tensor, blue: tensor, turn: tensor) -> tuple[tensor, ...]:
    """As its namesake in `colour`."""
    thirds = tl.floor(3 * turn + 0.5)
    sides = 6 * turn - 2 * thirds
    top, bottom = tl.maximum(tl.maximum(red, green), blue), tl.minimum(tl.minimum(red, green), blue)
    a = _slid(red, blue - green, top, bottom, sides)
    b = _slid(green, red - blue, top, bottom, sides)
    c = _slid(blue, green - red, top, bottom, sides)
    renamed = (thirds.to(tl.int32) + 3) % 3
    return (
        tl.where(renamed == 0, a, tl.where(renamed == 1, c, b)),
        tl.where(renamed == 0, b, tl.where(renamed == 1, a, c)),
        tl.where(renamed == 0, c, tl.where(renamed == 1, b, a)),
    )


@triton.jit
def _slid(channel: tensor, gap: tensor, top: tensor, bottom: tensor, sides: tensor) -> tensor:
    threshold = (top - bottom) * (1 - tl.abs(sides))
    excess = gap - tl.minimum(tl.maximum(gap, -threshold), threshold)
    return tl.minimum(tl.maximum(channel + tl.where(sides < 0, -excess, excess), bottom), top)


@triton.jit
def _colour(
    crops: tensor, plans: tensor, greys: tensor, result: tensor, pixels: tensor, mean_r: tensor,
    mean_g: tensor, mean_b: tensor, std_r: tensor, std_g: tensor, std_b: tensor, PIXELS: constexpr,
    MEASURES: constexpr,
) -> None:  # fmt: skip
    """Contrast turns about an image's mean grey as it is by then, which a first pass `MEASURES`."""
    number, pixel = tl.program_id(1), tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    at, exists = 3 * (number.to(tl.int64) * pixels + pixel), pixel < pixels
    red = tl.load(crops + at, exists, other=0).to(tl.float32)
    green = tl.load(crops + at + 1, exists, other=0).to(tl.float32)
    blue = tl.load(crops + at + 2, exists, other=0).to(tl.float32)
    if plans is not None:
        for turn in range(4):
            kind, amount = (
                tl.load(plans + 9 * number + turn),
                tl.load(plans + 9 * number + 4 + turn),
            )
            other = tl.where(kind == _SATURATION, _grey(red, green, blue), 0.0)
            if kind == _CONTRAST:
                if MEASURES:
                    place = number * tl.num_programs(0) + tl.program_id(0)
                    tl.store(result + place, tl.sum(tl.where(exists, _grey(red, green, blue), 0.0)))
                else:
                    other += tl.load(greys + number) / pixels
            if (kind == _BRIGHTNESS) | (kind == _CONTRAST) | (kind == _SATURATION):
                red = _blended(red, other, amount)
                green = _blended(green, other, amount)
                blue = _blended(blue, other, amount)
            else:
                red, green, blue = _turn_hue(red, green, blue, amount)
        if tl.load(plans + 9 * number + 8) != 0:
            red = _grey(red, green, blue)
            green = red
            blue = red
    if not MEASURES:
        tl.store(result + at, (red / 255 - mean_r) / std_r, exists)
        tl.store(result + at + 1, (green / 255 - mean_g) / std_g, exists)
        tl.store(result + at + 2, (blue / 255 - mean_b) / std_b, exists)
