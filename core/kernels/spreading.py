"""The 4×4 kernels that stand for StarGAN's resampling convolutions, made at every use."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable
from triton.language import constexpr, tensor

from unstyle.core.kernels.tiles import Tiling, channels_last, load, new_map, offsets, own_rows


class Spread(torch.autograd.Function):
    """`gain` times the sum of a 3×3 kernel's four placements in a 4×4 one, as `dtype`."""

    @staticmethod
    def forward(ctx: Any, kernel: Tensor, gain: float, dtype: torch.dtype) -> Tensor:
        ctx.gain, ctx.dtype = gain, kernel.dtype
        return _window_sums(kernel, 4, gain, dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _window_sums(gradient, 3, ctx.gain, ctx.dtype), None, None


def _window_sums(kernel: Tensor, size: int, gain: float, dtype: torch.dtype) -> Tensor:
    result = new_map(kernel, size, size, dtype)
    tiling = Tiling(1, len(kernel) * size**2, kernel.shape[1])
    tiling.run(_sum_windows, channels_last(kernel), result, gain, OLD=kernel.shape[2], NEW=size)
    return result


@triton.jit(do_not_specialize=["rows"])
def _sum_windows(
    kernel: tensor, result: tensor, gain: tensor, rows: tensor, channels: tensor, ROWS: constexpr,
    CHANNELS: constexpr, OLD: constexpr, NEW: constexpr,
) -> None:  # fmt: skip
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row, exists = own_rows(start, rows, channels, ROWS, CHANNELS)
        total = tl.zeros((ROWS, CHANNELS), tl.float32)
        for number in tl.static_range(4):
            y = row // NEW % NEW + number // 2 - (NEW - OLD + 1) // 2
            x = row % NEW + number % 2 - (NEW - OLD + 1) // 2
            inside = exists & ((y >= 0) & (y < OLD) & (x >= 0) & (x < OLD))
            old = (row // (NEW * NEW) * OLD + y) * OLD + x
            total += load(kernel + offsets(old, channels, CHANNELS), inside)
        tl.store(result + offsets(row, channels, CHANNELS), total * gain, exists)
