"""All that lies between two of StarGAN's convolutions, except norms; twice differentiable."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from unstyle.core.kernels.tiles import (
    Tiling,
    channels_last,
    load,
    load_channels,
    new_map,
    offsets,
    own_rows,
    store_sum,
)


def junction(
    features: Tensor,
    bias: Tensor,
    shortcut: Tensor | None = None,
    *,
    slope: float = 1.0,
    pools: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """`leaky_relu(total, slope)` and, if it `pools`, the 2×2 averages of the total.

    The total is `features + bias`, or that and the `shortcut` over √2. A shortcut of half the
    size has its pixels doubled. Heights and widths are even.
    """
    gain = 1.0 if shortcut is None else 0.5**0.5
    return _Junction.apply(features, bias, shortcut, None, gain, slope, pools)


def _quads(features: Tensor) -> Tiling:
    return Tiling(1, features[:, 0].numel() // 4, features.shape[1])


def _half_map(like: Tensor) -> Tensor:
    return new_map(like, like.shape[2] // 2, like.shape[3] // 2)


def _optional(features: Tensor | None) -> Tensor | None:
    return None if features is None else channels_last(features)


class _Junction(torch.autograd.Function):
    """Given `signs`, which then choose the slopes, it is linear, and the adjoint of `_Adjoint`."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        bias: Tensor | None,
        shortcut: Tensor | None,
        signs: Tensor | None,
        gain: float,
        slope: float,
        pools: bool,
    ) -> tuple[Tensor, Tensor | None]:
        features, shortcut = channels_last(features), _optional(shortcut)
        result, pooled = torch.empty_like(features), _half_map(features) if pools else None
        ctx.doubles = shortcut is not None and shortcut.shape != features.shape
        shortcuts = (None, shortcut) if ctx.doubles else (shortcut, None)
        outputs = result, pooled, gain, slope, features.shape[3]
        _quads(features).run(_join, features, bias, *shortcuts, signs, *outputs)
        ctx.save_for_backward(None if slope == 1 else result if signs is None else signs)
        ctx.factors = gain, slope
        return result, pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, of_pooled: Tensor | None) -> tuple[Tensor | None, ...]:
        [signs], (_, has_bias, has_shortcut, *_) = ctx.saved_tensors, ctx.needs_input_grad
        signs = signs if signs is None else signs.detach()
        whole, halved, sums = _Adjoint.apply(gradient, of_pooled, signs, *ctx.factors, ctx.doubles)
        of_shortcut = (halved if ctx.doubles else whole) if has_shortcut else None
        return whole, sums.sum((0, 1, 2)) if has_bias else None, of_shortcut, *[None] * 4


class _Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        gradient: Tensor,
        of_pooled: Tensor | None,
        signs: Tensor | None,
        gain: float,
        slope: float,
        halves: bool,
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        gradient, tiling = channels_last(gradient), _quads(gradient)
        halved = _half_map(gradient) if halves else None
        outputs = torch.empty_like(gradient), halved, tiling.partial_sums(1, gradient)
        inputs = gradient, _optional(of_pooled), signs
        tiling.run(_part, *inputs, *outputs, gain, slope, gradient.shape[3])
        ctx.save_for_backward(signs)
        ctx.set_materialize_grads(False)
        ctx.settings = gain, slope, of_pooled is not None
        return outputs

    @staticmethod
    def backward(
        ctx: Any, of_whole: Tensor, of_halved: Tensor | None, of_sums: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        assert of_sums is None, "only the gradient of images is differentiated again"
        found = _Junction.apply(of_whole, None, of_halved, *ctx.saved_tensors, *ctx.settings)
        return *found, *[None] * 4


@triton.jit
def _corner(quad: tensor, number: constexpr, width: tensor) -> tensor:
    """The row of one of the 2×2 pixels that halving makes into row `quad`."""
    return 2 * quad + (quad // (width // 2) + number // 2) * width + number % 2


@triton.jit(do_not_specialize=["rows", "width"])
def _join(
    features: tensor, biases: tensor, shortcut: tensor, half_shortcut: tensor, signs: tensor,
    result: tensor, pooled: tensor, gain: tensor, slope: tensor, width: tensor, rows: tensor,
    channels: tensor, ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        quad, exists = own_rows(start, rows, channels, ROWS, CHANNELS)
        shared = tl.zeros((ROWS, CHANNELS), tl.float32)
        total = tl.zeros((ROWS, CHANNELS), tl.float32)
        if biases is not None:
            shared += load_channels(biases, 0, channels, CHANNELS)
        if half_shortcut is not None:
            shared += load(half_shortcut + offsets(quad, channels, CHANNELS), exists)
        for number in tl.static_range(4):
            at = offsets(_corner(quad, number, width), channels, CHANNELS)
            value = load(features + at, exists) + shared
            if shortcut is not None:
                value += load(shortcut + at, exists)
            value *= gain
            total += value
            sign = value if signs is None else load(signs + at, exists)
            tl.store(result + at, tl.where(sign > 0, value, value * slope), exists)
        if pooled is not None:
            tl.store(pooled + offsets(quad, channels, CHANNELS), total / 4, exists)


@triton.jit(do_not_specialize=["rows", "width"])
def _part(
    gradient: tensor, of_pooled: tensor, signs: tensor, whole: tensor, halved: tensor, sums: tensor,
    gain: tensor, slope: tensor, width: tensor, rows: tensor, channels: tensor, ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:  # fmt: skip
    of_bias = tl.zeros((ROWS, CHANNELS), tl.float32)
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        quad, exists = own_rows(start, rows, channels, ROWS, CHANNELS)
        shared = tl.zeros((ROWS, CHANNELS), tl.float32)
        total = tl.zeros((ROWS, CHANNELS), tl.float32)
        if of_pooled is not None:
            shared += load(of_pooled + offsets(quad, channels, CHANNELS), exists) / 4
        for number in tl.static_range(4):
            at = offsets(_corner(quad, number, width), channels, CHANNELS)
            value = load(gradient + at, exists)
            if signs is not None:
                value *= tl.where(load(signs + at, exists) > 0, 1.0, slope)
            value = (value + shared) * gain
            total += value
            tl.store(whole + at, value, exists)
        if halved is not None:
            tl.store(halved + offsets(quad, channels, CHANNELS), total, exists)
        of_bias += total
    store_sum(sums, of_bias, 0, 1, channels, CHANNELS)
