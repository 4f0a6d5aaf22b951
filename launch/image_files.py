"""From users' image files to a network's input."""

import io
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from unstyle.core.devices import choose_device, tune_process
from unstyle.core.errors import InputError
from unstyle.core.preprocessing import Preprocessing
from unstyle.shards.augmentation import centre_boxes
from unstyle.shards.colour import to_network_input
from unstyle.shards.decoders import Decoder, open_decoder
from unstyle.shards.decoders.pillow import PillowDecoder, decode_file, rgb_pixels
from unstyle.shards.images import (
    UnusableImageError,
    is_within_limits,
    read_image,
    standardize_bytes,
)
from unstyle.shards.loader import SCORING_BATCH
from unstyle.shards.parallel import usable_cores
from unstyle.shards.resizing import crop_on_cpu
from unstyle.shards.sources.folders import find_images

Device = Literal["auto", "cpu", "cuda"]
Places = str | Path | Iterable[str | Path]


@dataclass(frozen=True)
class FileBatch:
    errors: list[tuple[Path, str | None]]  # every file in order, with why it cannot be read
    images: Tensor | None  # of the files that have no error, if any


def tuned(device: Device) -> torch.device:
    chosen = choose_device(device)
    tune_process(chosen)
    return chosen


def decoder_on(device: Device) -> Decoder:
    chosen = tuned(device)
    return PillowDecoder() if chosen.type == "cpu" else open_decoder("auto", chosen)


def image_paths(places: Places) -> list[Path]:
    """The files, and the images under the folders."""
    paths = []
    for place in map(Path, [places] if isinstance(places, str | Path) else places):
        found = list(find_images(place)) if place.is_dir() else [place]
        if not found or not place.exists():
            raise InputError(f"there is no image at {place}; check the path")
        paths += found
    return paths


def crop_file(path: Path, view: Preprocessing) -> Tensor | str:
    """A batch of one crop, or why the file has none.

    Pillow has to decode each file to judge it, so its pixels are the ones used.
    """
    try:
        pixels = _pixels(path)
    except UnusableImageError as error:
        return str(error)
    return crop_on_cpu([pixels], centre_boxes(np.array([pixels.shape[:2]]), view), view.image_size)


def file_batches(
    paths: list[Path],
    device: torch.device,
    view: Preprocessing,
    crop: Callable[[Path, Preprocessing], Tensor | str] = crop_file,
) -> Iterator[FileBatch]:
    with ThreadPoolExecutor(usable_cores()) as pool:
        for start in range(0, len(paths), SCORING_BATCH):
            part = paths[start : start + SCORING_BATCH]
            # Not ahead of the caller: a network's threads wait for any one that loses its core.
            crops = list(pool.map(crop, part, repeat(view)))
            errors = [own if isinstance(own, str) else None for own in crops]
            usable = [own for own in crops if isinstance(own, Tensor)]
            yield FileBatch(
                list(zip(part, errors, strict=True)),
                to_network_input(torch.cat(usable).to(device), view) if usable else None,
            )


def _pixels(path: Path) -> Tensor:
    """Upright and in RGB. A JPEG or PNG that needs no more than that is decoded only once."""
    data = read_image(path)
    with suppress(Exception):  # standardizing then mends the file, or names the cause
        Image.open(io.BytesIO(data), formats=("JPEG", "PNG")).verify()  # decoding skips checksums
        image = Image.open(io.BytesIO(data))
        if (
            is_within_limits(image)
            and image.mode in ("RGB", "L")
            and not image.has_transparency_data
        ):
            ImageOps.exif_transpose(image, in_place=True)
            return rgb_pixels(image)
    return decode_file(standardize_bytes(data).data)
