"""StarGAN v2's residual blocks, with each change of resolution folded into its convolution.

The weights are those of the plain 3×3 layers, and the results are equal up to rounding.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOPE = 0.2


class PoolingConv(nn.Conv2d):
    """A 3×3 convolution and then a 2×2 average, as one 4×4 convolution at stride 2."""

    def forward(self, images: Tensor) -> Tensor:
        return F.conv2d(images, _spread(self.weight), self.bias, stride=2, padding=1)


class UpsamplingConv(nn.Conv2d):
    """Doubling each pixel and then a 3×3 convolution, as one transposed 4×4 convolution."""

    def forward(self, images: Tensor) -> Tensor:
        kernel = _spread(4 * self.weight.flip(2, 3)).transpose(0, 1)
        return F.conv_transpose2d(images, kernel, self.bias, stride=2, padding=1)


def _spread(kernel: Tensor) -> Tensor:
    """The mean of a 3×3 kernel's four placements in a 4×4 one."""
    # With the pool's own padding, some torch releases shift the channels-last gradient on CUDA.
    return F.avg_pool2d(F.pad(kernel, (1, 1, 1, 1)), 2, stride=1)


class InstanceNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        return _normalized(features, *self.affine(features))

    def affine(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.weight.expand(len(features), -1), self.bias.expand(len(features), -1)


class AdaptiveNorm(nn.Module):
    """AdaIN: instance norm whose scale and shift come from a style."""

    def __init__(self, width: int, style_width: int) -> None:
        super().__init__()
        self.project = nn.Linear(style_width, 2 * width)

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        return _normalized(features, *self.affine(style))

    def affine(self, style: Tensor) -> tuple[Tensor, Tensor]:
        gain, shift = self.project(style).float().chunk(2, dim=1)
        return 1 + gain, shift


def _normalized(features: Tensor, scales: Tensor, shifts: Tensor) -> Tensor:
    """Each image's channels, at the deviations and means given as [N, C]."""
    if features.is_cuda:
        scales, shifts = (own.to(features.dtype)[..., None, None] for own in (scales, shifts))
        normalized = F.instance_norm(features).contiguous(memory_format=torch.channels_last)
        return shifts.addcmul(normalized, scales)
    # BatchNorm of one image is the same, and the only CPU kernel that is fast with channels last.
    images = zip(features.split(1), scales, shifts, strict=True)
    return torch.cat([F.batch_norm(x, None, None, a, b, training=True) for x, a, b in images])


class EncoderBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, halves: bool, normalizes: bool) -> None:
        super().__init__()
        norm = InstanceNorm if normalizes else nn.Identity
        self.residual = nn.Sequential(
            norm(inputs),
            nn.LeakyReLU(SLOPE, inplace=normalizes),
            (PoolingConv if halves else nn.Conv2d)(inputs, inputs, 3, padding=1),
            norm(inputs),
            nn.LeakyReLU(SLOPE, inplace=True),
            nn.Conv2d(inputs, outputs, 3, padding=1),
        )
        self.pool = nn.AvgPool2d(2) if halves else nn.Identity()
        self.shortcut = _shortcut(inputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return _joined(self.residual(features), self.shortcut(self.pool(features)))


class DecoderBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, style_width: int, *, doubles: bool) -> None:
        super().__init__()
        self.first_norm = AdaptiveNorm(inputs, style_width)
        self.first = (UpsamplingConv if doubles else nn.Conv2d)(inputs, outputs, 3, padding=1)
        self.second_norm = AdaptiveNorm(outputs, style_width)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = _shortcut(inputs, outputs)
        self.upsample = _Doubling() if doubles else nn.Identity()

    def forward(self, features: Tensor, style: Tensor) -> Tensor:
        residual = self.first(F.leaky_relu_(self.first_norm(features, style), SLOPE))
        residual = self.second(F.leaky_relu_(self.second_norm(residual, style), SLOPE))
        return _joined(residual, self.upsample(self.shortcut(features)))


class _Doubling(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # or it would give float32
            return F.interpolate(features, scale_factor=2.0)


def _shortcut(inputs: int, outputs: int) -> nn.Module:
    return nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1, bias=False)


def _joined(residual: Tensor, shortcut: Tensor) -> Tensor:
    return residual.add_(shortcut).div_(math.sqrt(2))
