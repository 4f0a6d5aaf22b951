"""The decoder for scoring on a CPU. It gives DALI's pixels, and spares a command DALI's import."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unstyle.shards.parallel import usable_cores


class PillowDecoder:
    name = "pillow"
    device = torch.device("cpu")

    def decode(self, files: Sequence[bytes]) -> list[Tensor]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(decode_file, files))


def decode_file(file: bytes) -> Tensor:
    return rgb_pixels(Image.open(io.BytesIO(file)))


def rgb_pixels(image: Image.Image) -> Tensor:
    return torch.from_dlpack(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))
