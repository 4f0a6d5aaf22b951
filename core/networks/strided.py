"""A way round a fault in torch's bfloat16 convolutions on a CPU.

Where a map is narrower than the stride, as a ResNet's last is at 16 px, part of the kernel's
gradient is left uninitialized.
"""

import torch
from torch import Tensor, nn


class _StridedConv2d(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] >= self.stride[-1]:
            return super().forward(images)
        with torch.autocast("cpu", enabled=False):
            return super().forward(images.float()).to(images.dtype)


def convolve_narrow_maps_in_float32(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.stride[-1] > 1:
            layer.__class__ = _StridedConv2d
