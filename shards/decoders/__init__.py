"""Decoding, on the training device."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Literal, Protocol

import torch
from torch import Tensor

from unstyle.core.errors import InputError, first_line

log = logging.getLogger(__name__)

LARGEST_CALL = 256  # images


class Decoder(Protocol):
    """Images are contiguous uint8 RGB, [height, width, 3]. One thread at a time may decode."""

    name: str
    device: torch.device

    def decode(self, files: Sequence[bytes]) -> list[Tensor]:
        """Decode JPEG and PNG files. The results may be parts of one block of memory."""


def choose_decoder(choice: Literal["auto", "dali", "torchvision"]) -> str:
    installed = find_spec("nvidia") is not None and find_spec("nvidia.dali") is not None
    if choice == "dali" and not installed:
        raise InputError("decoder=dali, but DALI is absent; pip install nvidia-dali-cuda130")
    return "dali" if installed and choice != "torchvision" else "torchvision"


def open_decoder(choice: Literal["auto", "dali", "torchvision"], device: torch.device) -> Decoder:
    if choose_decoder(choice) == "dali":
        from unstyle.shards.decoders.dali import DaliDecoder

        try:
            return DaliDecoder(device)
        except RuntimeError as error:
            problem = f"DALI cannot start ({first_line(error)}); install the build for your CUDA"
            if choice == "dali":
                raise InputError(problem) from error
            log.warning("%s. Decoding with torchvision", problem)
    from unstyle.shards.decoders.torchvision import TorchvisionDecoder

    return TorchvisionDecoder(device)
