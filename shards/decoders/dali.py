"""The DALI decoder. It is told the bytes, and so has no state to save."""

from collections.abc import Sequence
from ctypes import c_void_p
from math import prod
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types
from torch import Tensor

from unstyle.shards.decoders import LARGEST_CALL
from unstyle.shards.decoders.side_stream import SideStream


@pipeline_def(batch_size=LARGEST_CALL, prefetch_queue_depth=1)
def decoding(gpu: bool) -> Any:
    return fn.decoders.image(
        fn.external_source(name="files", dtype=types.UINT8, ndim=1),
        device="mixed" if gpu else "cpu",
        output_type=types.RGB,
        jpeg_fancy_upsampling=True,  # as libjpeg does, so that a GPU gives the CPU's colours
        adjust_orientation=False,  # packing has done it
    )


class DaliDecoder:
    name = "dali"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._gpu = device.type == "cuda"
        self._stream = SideStream(device)
        self._decoding = decoding(
            self._gpu, device_id=device.index, num_threads=torch.get_num_threads()
        )
        self._decoding.build()

    def decode(self, files: Sequence[bytes]) -> list[Tensor]:
        return self._stream.finish(lambda: self._decode(files))

    def _decode(self, files: Sequence[bytes]) -> list[Tensor]:
        [images] = self._decoding.run(files=[np.frombuffer(file, np.uint8) for file in files])
        if not self._gpu:
            return [torch.from_dlpack(images[number]) for number in range(len(files))]
        # DALI frees what it lent through DLPack on a thread that waits for the whole GPU.
        shapes = images.shape()
        sizes = [prod(shape) for shape in shapes]
        block = torch.empty(sum(sizes), dtype=torch.uint8, device=self.device)
        stream = torch.cuda.current_stream(self.device).cuda_stream
        images.copy_to_external(c_void_p(block.data_ptr()), c_void_p(stream), use_copy_kernel=True)
        return [own.view(shape) for own, shape in zip(block.split(sizes), shapes, strict=True)]
