"""Decoding on a CUDA stream of its own, so that it never waits for the training's queue."""

from collections.abc import Callable

import torch
from torch import Tensor


class SideStream:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def finish(self, decode: Callable[[], list[Tensor]]) -> list[Tensor]:
        """Its images, ready for use on the caller's stream."""
        if self._stream is None:
            return decode()
        # nvJPEG writes without waiting for the stream whose memory it was given. On training's
        # stream, that could be a freed block that queued kernels still read.
        with torch.cuda.stream(self._stream):
            images = decode()
        self._stream.synchronize()
        callers = torch.cuda.current_stream(self._stream.device)
        for image in images:
            image.record_stream(callers)
        return images
