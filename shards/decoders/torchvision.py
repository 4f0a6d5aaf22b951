"""The decoder for machines without DALI. On a GPU, JPEG goes through nvJPEG."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_image, decode_jpeg

from unstyle.shards.decoders.side_stream import SideStream

_JPEG_MAGIC = b"\xff\xd8"


class TorchvisionDecoder:
    name = "torchvision"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = SideStream(device)

    def decode(self, files: Sequence[bytes]) -> list[Tensor]:
        return self._stream.finish(lambda: self._decode(files))

    def _decode(self, files: Sequence[bytes]) -> list[Tensor]:
        buffers = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in files]
        jpegs = [number for number, file in enumerate(files) if file.startswith(_JPEG_MAGIC)]
        images = {}
        if jpegs:
            together = decode_jpeg([buffers[n] for n in jpegs], ImageReadMode.RGB, self.device)
            images = dict(zip(jpegs, together, strict=True))
        for number in set(range(len(files))).difference(jpegs):
            images[number] = decode_image(buffers[number], ImageReadMode.RGB).to(self.device)
        return [images[number].permute(1, 2, 0).contiguous() for number in range(len(files))]
