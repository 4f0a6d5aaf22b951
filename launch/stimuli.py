"""Reading the cue-conflict stimuli, whose file names say what they show."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from unstyle.core.analysis.categories import IMAGENET_CATEGORIES
from unstyle.core.analysis.shape_bias import Cues
from unstyle.core.errors import InputError
from unstyle.core.preprocessing import Preprocessing
from unstyle.launch.image_files import crop_file, file_batches, image_paths

_CATEGORY = f"({'|'.join(IMAGENET_CATEGORIES)})"
_NAME = re.compile(rf"{_CATEGORY}\d*-{_CATEGORY}\d*")
_LARGEST_KEPT = 512  # pixels a side, at which the 1,280 crops take 1 GB


class Stimuli:
    def __init__(self, folder: Path) -> None:
        self._paths = image_paths(folder)
        self.cues = list(map(_cues, self._paths))
        self._kept_crop = lru_cache(len(self._paths))(crop_file)  # for the next model

    def batches(
        self, rows: Iterable[int], device: torch.device, view: Preprocessing
    ) -> Iterator[Tensor]:
        """A network's input, for these places among the `cues`."""
        crop = self._kept_crop if view.image_size <= _LARGEST_KEPT else crop_file
        for batch in file_batches([self._paths[row] for row in rows], device, view, crop):
            for path, cause in batch.errors:
                if cause:
                    raise InputError(f"{path}: {cause}; copy it again")
            assert batch.images is not None
            yield batch.images


def _cues(path: Path) -> Cues:
    if not (found := _NAME.fullmatch(path.stem.casefold())):
        raise InputError(
            f"{path} is not named for a shape and a texture, like cat1-elephant2.png; "
            "give the folder style-transfer-preprocessed-512 of rgeirhos/texture-vs-shape"
        )
    return Cues(*found.groups())
