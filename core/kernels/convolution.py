"""A convolution whose second derivative is as fast as its first.

For the kernel's, torch convolves two whole maps with each other, which cuDNN does slowly.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unstyle.core.networks.winograd import is_wanted


def convolve(features: Tensor, kernel: Tensor, stride: int, padding: int) -> Tensor:
    """As `F.conv2d`, of sizes that the stride divides."""
    device = features.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else kernel.dtype
    own = (tensor.to(dtype).view_as(tensor) for tensor in (features, kernel))  # for `is_wanted`
    return _Convolve.apply(*own, stride, padding)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, kernel: Tensor, stride: int, padding: int) -> Tensor:
        ctx.save_for_backward(features, kernel)
        ctx.geometry = stride, padding
        return F.conv2d(features, kernel, None, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, kernel = ctx.saved_tensors
        of_features = of_kernel = None
        if is_wanted(ctx.next_functions[0][0]):
            of_features = F.conv_transpose2d(gradient, kernel, None, *ctx.geometry)
        if is_wanted(ctx.next_functions[1][0]):
            stride, padding = (2 * [own] for own in ctx.geometry)
            layer = None, stride, padding, [1, 1], False, [0, 0], 1
            _, of_kernel, _ = torch.ops.aten.convolution_backward(
                gradient, features, kernel, *layer, [False, True, False]
            )
        return of_features, of_kernel, None, None
