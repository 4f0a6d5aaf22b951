"""Cropping and resizing on a CPU, where torch's kernel for bytes is five times as fast as DALI's.

That kernel resizes whole images only. So a box is cut out before or after, as torchvision does.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unstyle.shards.augmentation import Boxes

Pixels = NDArray[np.uint8]  # [height, width, 3]

_MOST_WASTE = 4  # the pixels resized, for each that is kept


def crop_on_cpu(images: Sequence[Tensor], boxes: Boxes, size: int) -> Tensor:
    """As `Decoder.crop`, stored plane by plane as colour wants it.

    NumPy slices and copies, since torch would give up the GIL for each view.
    """
    crops = np.empty((len(images), 3, size, size), np.uint8).transpose(0, 2, 3, 1)
    for slot, image, (top, left, bottom, right) in zip(crops, images, boxes.tolist(), strict=True):
        crop = _crop(image.numpy(), top, min(left, right), bottom, max(left, right), size)
        slot[:] = crop[:, ::-1] if left > right else crop
    return torch.from_numpy(crops)


def _crop(image: Pixels, top: float, left: float, bottom: float, right: float, size: int) -> Pixels:
    down, across = size / (bottom - top), size / (right - left)
    if scaled := _whole(top * down, left * across, len(image) * down, image.shape[1] * across):
        row, column, height, width = scaled  # as in Resize, then CenterCrop
        if height * width <= _MOST_WASTE * size**2:
            return _resized(image, height, width)[row : row + size, column : column + size]
    if edges := _whole(top, bottom, left, right):  # as in RandomResizedCrop
        return _resized(image[slice(*edges[:2]), slice(*edges[2:])], size, size)
    height, width, _ = image.shape
    box = left, top, min(right, width), min(bottom, height)  # rounding may pass the edge
    return np.array(Image.fromarray(image).resize((size, size), Image.Resampling.BILINEAR, box))


def _whole(*values: float) -> list[int] | None:
    rounded = [round(value) for value in values]
    return rounded if all(abs(a - b) < 1e-3 for a, b in zip(values, rounded, strict=True)) else None


def _resized(image: Pixels, height: int, width: int) -> Pixels:
    planes = torch.from_numpy(
        np.ascontiguousarray(image).reshape(1, *image.shape).transpose(0, 3, 1, 2)
    )
    resized = F.interpolate(planes, (height, width), mode="bilinear", antialias=True)
    return resized.numpy()[0].transpose(1, 2, 0)
