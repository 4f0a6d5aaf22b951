"""Decoding a large image at a half, a quarter or an eighth of its size, for training on a CPU.

That skips much of a JPEG's decoding, and lets the cache hold up to 64 times as many images.
"""

import io

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unstyle.shards.augmentation import AugmentOptions, Boxes, Sizes, shortest_crop_sides

Reductions = NDArray[np.int64]  # [N]: 1, 2, 4 or 8

_SPARE_DETAIL = 2  # pixels across each of a crop's, as Pillow keeps for a thumbnail


def allowed_reductions(options: AugmentOptions, sizes: Sizes, size: int) -> Reductions:
    """They suit every crop that may be drawn, so that a cached image serves them all."""
    spare = shortest_crop_sides(options, sizes) / (_SPARE_DETAIL * size)
    return 2 ** np.log2(spare).clip(0, 3).astype(np.int64)


def decode_reduced(file: bytes, reduction: int) -> Tensor:
    image: Image.Image = Image.open(io.BytesIO(file))
    if image.draft(None, (image.width // reduction, image.height // reduction)) is None:
        image = image.convert("RGB").reduce(reduction)  # only JPEG can do it while decoding
    return torch.from_numpy(np.array(image.convert("RGB")))


def reduced_boxes(boxes: Boxes, reductions: Reductions) -> Boxes:
    """In whole pixels, which moves an edge by a quarter of a crop's pixel at most."""
    each = reductions[:, None].astype(np.float32)
    return np.where(each > 1, (boxes / each).round(), boxes)
