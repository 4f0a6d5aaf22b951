"""The fused twins of StarGAN's networks.

A convolution's bias waits for the junction after it. Before an instance norm, it has no effect.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unstyle.core.kernels.convolution import convolve
from unstyle.core.kernels.junction import junction
from unstyle.core.kernels.normalization import instance_norm
from unstyle.core.kernels.spreading import Spread
from unstyle.core.networks.stargan import ContentEncoder, Decoder, Reader
from unstyle.core.networks.stargan_blocks import (
    SLOPE,
    DecoderBlock,
    EncoderBlock,
    InstanceNorm,
    PoolingConv,
    UpsamplingConv,
)


class FusedContentEncoder(ContentEncoder):
    def forward(self, images: Tensor) -> Tensor:
        return _encode([*self.layers], images, last_slope=1.0)


class FusedReader(Reader):
    def forward(self, images: Tensor) -> Tensor:
        blocks = sum(isinstance(layer, EncoderBlock) for layer in self.layers)
        features = _encode([*self.layers[: blocks + 1]], images, last_slope=SLOPE)
        return self.layers[blocks + 2 :](features).float()


class FusedDecoder(Decoder):
    def finish(self, features: Tensor) -> Tensor:
        norm, _, convolution = self.to_pixels
        return convolution(_activated(features, norm))


class FusedDecoderBlock(DecoderBlock):
    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        inner = _unbiased(self.first, _activated(features, self.first_norm, style))
        inner = _unbiased(self.second, _activated(inner, self.second_norm, style))
        assert self.second.bias is not None
        return junction(inner, self.second.bias, self.shortcut(features))[0]


def _encode(layers: list[Any], images: Tensor, last_slope: float) -> Tensor:
    """A convolution and encoder blocks. One block's end and the next one's start are a junction."""
    last, *blocks = layers
    inner, shortcut = _unbiased(last, images), None
    for block in blocks:
        first_norm, _, first, second_norm, _, second = block.residual
        normalizes, halves = isinstance(first_norm, InstanceNorm), isinstance(first, PoolingConv)
        slope = 1.0 if normalizes else SLOPE
        features, pooled = junction(inner, last.bias, shortcut, slope=slope, pools=halves)
        if normalizes:
            inner = _activated(_unbiased(first, _activated(features, first_norm)), second_norm)
        else:
            inner, _ = junction(_unbiased(first, features), first.bias, slope=SLOPE)
        inner, last = _unbiased(second, inner), second
        shortcut = features if pooled is None else pooled
        if isinstance(block.shortcut, nn.Conv2d):
            shortcut = _unbiased(block.shortcut, shortcut)
    return junction(inner, last.bias, shortcut, slope=last_slope)[0]


def _activated(features: Tensor, norm: Any, style: Tensor | None = None) -> Tensor:
    scales, shifts = norm.affine(features if style is None else style)
    return instance_norm(features, scales, shifts, SLOPE)


def _unbiased(layer: nn.Conv2d, features: Tensor) -> Tensor:
    if isinstance(layer, PoolingConv):
        kernel = Spread.apply(layer.weight, 0.25, features.dtype)
        return convolve(features, kernel, stride=2, padding=1)
    if isinstance(layer, UpsamplingConv):
        kernel = Spread.apply(layer.weight, 1.0, features.dtype).flip(2, 3).transpose(0, 1)
        kernel = kernel.contiguous(memory_format=torch.channels_last)
        return F.conv_transpose2d(features, kernel, stride=2, padding=1)
    return convolve(features, layer.weight, stride=1, padding=layer.kernel_size[0] // 2)


TWINS: dict[type[nn.Module], type[nn.Module]] = {
    ContentEncoder: FusedContentEncoder,
    Reader: FusedReader,
    Decoder: FusedDecoder,
    DecoderBlock: FusedDecoderBlock,
}
