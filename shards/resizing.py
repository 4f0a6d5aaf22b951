"""Resizing a box of each image to a square, as Pillow's bilinear filter does.

On a CPU, torch's kernel for bytes is five times as fast as DALI's. It resizes whole images only,
so a box is cut out before or after, as torchvision does.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unstyle.core.kernels import runs_kernels
from unstyle.shards.augmentation import Boxes

Pixels = NDArray[np.uint8]  # [height, width, 3]

_MOST_WASTE = 4  # the pixels resized, for each that is kept


def crop_images(images: Sequence[Tensor], boxes: Boxes, size: int) -> Tensor:
    """uint8 [N, size, size, 3], on the images' device."""
    if runs_kernels(images[0].device):
        from unstyle.shards import kernels

        return kernels.crop(images, boxes, size)
    return (crop_on_cpu if images[0].is_cpu else crop_with_matrices)(images, boxes, size)


def crop_on_cpu(images: Sequence[Tensor], boxes: Boxes, size: int) -> Tensor:
    """Stored plane by plane as colour wants it.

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


def crop_with_matrices(images: Sequence[Tensor], boxes: Boxes, size: int) -> Tensor:
    """For a GPU where Triton cannot run: two products resize all the images of one shape."""
    by_shape = defaultdict(list)
    for number, image in enumerate(images):
        by_shape[image.shape].append(number)
    crops: dict[int, Tensor] = {}
    for (height, width, _), numbers in by_shape.items():
        edges = torch.from_numpy(boxes[numbers]).to(images[0].device, non_blocking=True)
        top, left, bottom, right = edges.view(-1, 4, 1, 1).unbind(1)
        pixels = torch.stack([images[number] for number in numbers]).flatten(2).float()
        rows = _filter(top, bottom, height, size) @ pixels
        columns = rows.view(-1, size, width, 3).transpose(1, 2).flatten(2)
        resized = (_filter(left, right, width, size) @ columns).round_().byte()
        crops.update(zip(numbers, resized.view(-1, size, size, 3).transpose(1, 2), strict=True))
    return torch.stack([crops[number] for number in range(len(images))])


def _filter(start: Tensor, end: Tensor, length: int, size: int) -> Tensor:
    """[N, size, length]: each new pixel's weights, a triangle that widens when shrinking."""
    stride = (end - start) / size
    centres = start + stride * (torch.arange(size, device=start.device).view(-1, 1) + 0.5)
    distances = (torch.arange(length, device=start.device) + 0.5 - centres).abs_()
    weights = (1 - distances / stride.abs().clamp(min=1)).clamp_(min=0)
    return weights / weights.sum(2, keepdim=True)
