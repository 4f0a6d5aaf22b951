"""Drawing what is done to each image. Decoders and `colour` carry it out.

The distributions are those of torchvision's RandomResizedCrop, RandomHorizontalFlip, ColorJitter
and RandomGrayscale.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unstyle.core.options import Options, bounded
from unstyle.core.preprocessing import Preprocessing

Floats = NDArray[np.float64]
Sizes = NDArray[np.int64]  # [N, 2]: height, width
Boxes = NDArray[np.float32]  # [N, 4]: top, left, bottom, right; left > right mirrors the image

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)

_CROP_ATTEMPTS = 10


@dataclass(frozen=True)
class AugmentOptions(Options):
    crop: float = bounded(1.0, ge=0, le=1)
    min_crop_area: float = bounded(0.5, gt=0, le=1)
    max_crop_ratio: float = bounded(4 / 3, ge=1)
    flip: float = bounded(0.5, ge=0, le=1)
    jitter: float = bounded(0.4, ge=0, le=1)
    hue: float = bounded(0.4, ge=0, le=0.5)
    grey: float = bounded(0.0, ge=0, le=1)


@dataclass(frozen=True)
class ColourChanges:
    order: NDArray[np.int64]  # [N, 4]: BRIGHTNESS, CONTRAST, SATURATION and HUE, as applied
    amounts: Floats  # [N, 4], by kind: three factors, and a part of a turn of the colour wheel
    grey: NDArray[np.bool_]  # [N]

    def __getitem__(self, part: list[int]) -> Self:
        return type(self)(self.order[part], self.amounts[part], self.grey[part])


def draw_augmentation(
    options: AugmentOptions, random: np.random.Generator, sizes: Sizes, batch: int, share: slice
) -> tuple[Boxes, ColourChanges]:
    """Draw for a global batch of `batch`, and keep `share`, whose images have `sizes`."""

    def uniform(*shape: int) -> Floats:
        return random.random((batch, *shape))[share]

    extents, drawn = _crop_extents(options, sizes, uniform(_CROP_ATTEMPTS), uniform(_CROP_ATTEMPTS))
    room = sizes - extents
    corners = np.floor(np.where(drawn[:, None], uniform(2) * (room + 1), room / 2))
    boxes = np.hstack([corners, corners + extents]).astype(np.float32)
    mirrored = uniform() < options.flip

    spread = np.array([options.jitter] * 3 + [options.hue])
    amounts = np.array([1, 1, 1, 0]) + spread * (2 * uniform(4) - 1)
    changes = ColourChanges(uniform(4).argsort(1), amounts, uniform() < options.grey)

    whole = uniform() >= options.crop
    boxes[whole] = _whole_boxes(sizes[whole])
    boxes[mirrored] = boxes[mirrored][:, [0, 3, 2, 1]]
    return boxes, changes


def _crop_extents(
    options: AugmentOptions, sizes: Sizes, areas: Floats, ratios: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """The first attempt that fits, or else the largest allowed shape; and whether one fitted."""
    least, widest = options.min_crop_area, options.max_crop_ratio
    areas = sizes.prod(1, keepdims=True) * (least + (1 - least) * areas)
    ratios = widest ** (2 * ratios - 1)
    attempts = np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2)).round()
    largest = np.minimum(sizes, sizes[:, ::-1] * widest).round()
    attempts = np.concatenate([attempts, largest[:, None]], axis=1)
    fits = np.all((attempts > 0) & (attempts <= sizes[:, None]), axis=2)
    return attempts[np.arange(len(sizes)), fits.argmax(1)], fits[:, :-1].any(1)


def shortest_crop_sides(options: AugmentOptions, sizes: Sizes) -> Floats:
    least = options.min_crop_area / options.max_crop_ratio if options.crop else np.inf
    return np.minimum(np.sqrt(least * sizes.prod(1)), sizes.min(1))


def centre_boxes(sizes: Sizes, preprocessing: Preprocessing) -> Boxes:
    """The part of each test image that torchvision's Resize and CenterCrop would keep."""
    if preprocessing.resize is None:
        return _whole_boxes(sizes)
    resized = preprocessing.resize * sizes // sizes.min(1, keepdims=True)
    corners = ((resized - preprocessing.image_size) / 2).round()
    boxes = np.hstack([corners, corners + preprocessing.image_size])
    return (boxes * np.tile(sizes / resized, 2)).astype(np.float32)


def _whole_boxes(sizes: Sizes) -> Boxes:
    return np.hstack([np.zeros_like(sizes), sizes]).astype(np.float32)
