"""The decoder for machines without DALI. On a GPU, JPEG goes through nvJPEG."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_image, decode_jpeg

from unstyle.shards.augmentation import Boxes

_JPEG_MAGIC = b"\xff\xd8"


class TorchvisionDecoder:
    name = "torchvision"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def decode(self, files: Sequence[bytes]) -> list[Tensor]:
        if self._stream is None:
            return self._decode(files)
        # nvJPEG writes without waiting for the stream whose memory it was given. On training's
        # stream, that could be a freed block that queued kernels still read.
        with torch.cuda.stream(self._stream):
            images = self._decode(files)
        self._stream.synchronize()
        for image in images:
            image.record_stream(torch.cuda.current_stream(self.device))
        return images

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

    def crop(self, images: Sequence[Tensor], boxes: Boxes, size: int) -> Tensor:
        """Two matrix products resize all the images of one shape, each with a box of its own."""
        by_shape = defaultdict(list)
        for number, image in enumerate(images):
            by_shape[image.shape].append(number)
        crops: dict[int, Tensor] = {}
        for (height, width, _), numbers in by_shape.items():
            edges = torch.from_numpy(boxes[numbers]).to(self.device, non_blocking=True)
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
