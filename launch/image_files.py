"""From users' image files to a network's input."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from torch import Tensor

from unstyle.core.devices import choose_device, tune_process
from unstyle.core.errors import InputError
from unstyle.core.preprocessing import Preprocessing
from unstyle.shards.augmentation import centre_boxes
from unstyle.shards.colour import to_network_input
from unstyle.shards.cropper import Cropper
from unstyle.shards.decoders import Decoder, open_decoder
from unstyle.shards.images import Encoded, standardize_all
from unstyle.shards.loader import SCORING_BATCH
from unstyle.shards.sources.folders import find_images

Device = Literal["auto", "cpu", "cuda"]
Places = str | Path | Iterable[str | Path]


@dataclass(frozen=True)
class FileBatch:
    errors: list[tuple[Path, str | None]]  # every file in order, with why it cannot be read
    images: Tensor | None  # of the files that have no error, if any


def decoder_on(device: Device) -> Decoder:
    chosen = choose_device(device)
    tune_process(chosen)
    return open_decoder("auto", chosen)


def image_paths(places: Places) -> list[Path]:
    """The files, and the images under the folders."""
    paths = []
    for place in map(Path, [places] if isinstance(places, str | Path) else places):
        found = list(find_images(place)) if place.is_dir() else [place]
        if not found or not place.exists():
            raise InputError(f"there is no image at {place}; check the path")
        paths += found
    return paths


def file_batches(paths: list[Path], decoder: Decoder, view: Preprocessing) -> Iterator[FileBatch]:
    files = standardize_all(paths)
    for start in range(0, len(paths), SCORING_BATCH):
        part = [(path, next(files)) for path in paths[start : start + SCORING_BATCH]]
        usable = [file for _, file in part if isinstance(file, Encoded)]
        yield FileBatch(
            [(path, None if isinstance(file, Encoded) else str(file)) for path, file in part],
            _network_input(usable, decoder, view) if usable else None,
        )


def _network_input(files: list[Encoded], decoder: Decoder, view: Preprocessing) -> Tensor:
    sizes = np.array([(file.height, file.width) for file in files])
    boxes = centre_boxes(sizes, view)
    crops = Cropper(decoder).crop(
        lambda number: files[number].data, range(len(files)), sizes, boxes, view.image_size
    )
    return to_network_input(crops, view)
