"""BatchNorm and instance norm, each with the residual, the activation or the pool that follows."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from triton.language import constexpr, tensor

from unstyle.core.kernels.pooling import extremes, unpooled_gradient
from unstyle.core.kernels.tiles import (
    Tiling,
    channels_last,
    load,
    load_channels,
    offsets,
    own_channels,
    own_rows,
    store_sum,
)
from unstyle.core.networks.winograd import is_wanted

_EPSILON = 1e-5


def batch_norm(
    features: Tensor,
    norm: nn.BatchNorm2d,
    residual: Tensor | None = None,
    *,
    slope: float = 0.0,
    pools: bool = False,
) -> Tensor:
    """`leaky_relu(norm(features) + residual, slope)`, or with `pools`, its 3×3 max pool."""
    features = channels_last(features)
    if norm.training:
        statistics = _measure(features, 1, norm)
    else:
        variance = norm.get_buffer("running_var") + norm.eps
        statistics = torch.stack([norm.get_buffer("running_mean"), variance.rsqrt_()])[None]
    affine = norm.weight[None], norm.bias[None]
    own = features.view_as(features)  # for `is_wanted`
    return _Normalize.apply(own, *affine, residual, statistics, norm.training, slope, pools)


def instance_norm(features: Tensor, scales: Tensor, shifts: Tensor, slope: float = 1.0) -> Tensor:
    """`leaky_relu` of each image's channels, at the deviations and means given as [N, C]."""
    features = channels_last(features)
    statistics = _measure(features, len(features))
    own = features.view_as(features)
    return _Normalize.apply(own, scales, shifts, None, statistics, True, slope, False)


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's means and deviations, as [N, C]."""
    return _Moments.apply(channels_last(features))


def _tiling(features: Tensor, groups: int) -> Tiling:
    return Tiling(groups, features[:, 0].numel() // groups, features.shape[1])


def _measure(features: Tensor, groups: int, tracker: nn.BatchNorm2d | None = None) -> Tensor:
    """[groups, 2, C]: the means, and one over the deviations."""
    tiling = _tiling(features, groups)
    tiling.run(_sum_powers, features, sums := tiling.partial_sums(2, features))
    statistics = sums.sum(1)
    tracked: list[Any] = [None, None, None, _EPSILON, 0.0]
    if tracker is not None:
        tracked = [*tracker.buffers(), tracker.eps, tracker.momentum]
    Tiling(groups, 1, tiling.channels).run(_settle, features, statistics, *tracked, tiling.rows)
    return statistics


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        scales: Tensor,
        shifts: Tensor,
        residual: Tensor | None,
        statistics: Tensor,
        measured: bool,
        slope: float,
        pools: bool,
    ) -> Tensor:
        affine = statistics, scales.contiguous(), shifts.contiguous()
        # A norm is monotone in each channel, so it need only see what the pool keeps.
        kept, places = extremes(features, scales) if pools else (features, None)
        result = torch.empty_like(kept)
        residual = residual if residual is None else channels_last(residual)
        _tiling(kept, len(statistics)).run(_normalize, kept, *affine, residual, result, slope)
        ctx.save_for_backward(features, kept, places, None if residual is None else result, *affine)
        ctx.measured, ctx.slope = measured, slope
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, kept, places, result, *affine = ctx.saved_tensors
        gradient, slope, tiling = channels_last(gradient), ctx.slope, _tiling(kept, len(affine[0]))
        # The gradient before the activation is stored only where something else reads it.
        inner = None if result is None and places is None else torch.empty_like(kept)
        partial = tiling.partial_sums(2, kept)
        tiling.run(_sum_gradients, gradient, kept, *affine, result, inner, partial, slope)
        sums = partial.sum(1)
        of_features, spread = None, sums if ctx.measured else None
        if places is not None and is_wanted(ctx.next_functions[0][0]):
            assert inner is not None
            of_features = unpooled_gradient(inner, places, features, affine[0], affine[1], spread)
        elif is_wanted(ctx.next_functions[0][0]):
            given, slope = (gradient, slope) if inner is None else (inner, 1.0)
            of_features = torch.empty_like(features)
            tiling.run(_differentiate, given, features, *affine, spread, of_features, slope)
        of_residual = None if result is None else inner
        return of_features, sums[:, 1], sums[:, 0], of_residual, None, None, None, None


class _Moments(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor) -> tuple[Tensor, Tensor]:
        statistics = _measure(features, len(features))
        ctx.save_for_backward(features, statistics)
        return statistics[:, 0].clone(), statistics[:, 1].reciprocal()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_mean: Tensor, of_deviation: Tensor) -> Tensor:
        features, statistics = ctx.saved_tensors
        tiling, gradient = _tiling(features, len(features)), torch.empty_like(features)
        affine = ((own / tiling.rows).contiguous() for own in (of_deviation, of_mean))
        tiling.run(_normalize, features, statistics, *affine, None, gradient, 1.0)
        return gradient


@triton.jit
def _first_row(features: tensor, rows: tensor, channels: tensor, CHANNELS: constexpr) -> tensor:
    """Powers are summed about it, or a mean far from zero would cancel the variance's digits."""
    return load_channels(features, tl.program_id(2).to(tl.int64) * rows, channels, CHANNELS)


@triton.jit(do_not_specialize=["rows"])
def _sum_powers(
    features: tensor, sums: tensor, rows: tensor, channels: tensor, ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:  # fmt: skip
    origin = _first_row(features, rows, channels, CHANNELS)
    firsts = tl.zeros((ROWS, CHANNELS), tl.float32)
    seconds = tl.zeros((ROWS, CHANNELS), tl.float32)
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row, exists = own_rows(start, rows, channels, ROWS, CHANNELS)
        value = load(features + offsets(row, channels, CHANNELS), exists)
        value = tl.where(exists, value - origin, 0.0)
        firsts += value
        seconds += value * value
    store_sum(sums, firsts, 0, 2, channels, CHANNELS)
    store_sum(sums, seconds, 1, 2, channels, CHANNELS)


@triton.jit(do_not_specialize=["count"])
def _settle(
    features: tensor, sums: tensor, running_mean: tensor, running_variance: tensor, batches: tensor,
    epsilon: tensor, momentum: tensor, count: tensor, rows: tensor, channels: tensor,
    ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    """Turns sums into statistics, in place."""
    channel, group = own_channels(CHANNELS), tl.program_id(2)
    exists = channel < channels
    drift = load_channels(sums, 2 * group, channels, CHANNELS) / count
    square = load_channels(sums, 2 * group + 1, channels, CHANNELS) / count
    variance = tl.maximum(square - drift * drift, 0.0)
    mean = drift + _first_row(features, count, channels, CHANNELS)
    if running_mean is not None:
        old_mean = load_channels(running_mean, 0, channels, CHANNELS)
        old_variance = load_channels(running_variance, 0, channels, CHANNELS)
    tl.debug_barrier()  # a channel is read by several threads and written by one
    tl.store(sums + 2 * group * channels + channel, mean, exists)
    tl.store(sums + (2 * group + 1) * channels + channel, tl.rsqrt(variance + epsilon), exists)
    if running_mean is not None:
        unbiased = variance * count / tl.maximum(count - 1, 1)
        new_variance = old_variance + momentum * (unbiased - old_variance)
        tl.store(running_mean + channel, old_mean + momentum * (mean - old_mean), exists)
        tl.store(running_variance + channel, new_variance, exists)
        tl.store(batches, tl.load(batches) + 1, tl.program_id(1) == 0)


@triton.jit
def _load_affine(
    statistics: tensor, scales: tensor, shifts: tensor, channels: tensor, CHANNELS: constexpr
) -> tuple[tensor, ...]:
    group = tl.program_id(2)
    return (
        load_channels(statistics, 2 * group, channels, CHANNELS),
        load_channels(statistics, 2 * group + 1, channels, CHANNELS),
        load_channels(scales, group, channels, CHANNELS),
        load_channels(shifts, group, channels, CHANNELS),
    )


@triton.jit(do_not_specialize=["rows"])
def _normalize(
    features: tensor, statistics: tensor, scales: tensor, shifts: tensor, residual: tensor,
    result: tensor, slope: tensor, rows: tensor, channels: tensor, ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:  # fmt: skip
    mean, inverse, scale, shift = _load_affine(statistics, scales, shifts, channels, CHANNELS)
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row, exists = own_rows(start, rows, channels, ROWS, CHANNELS)
        at = offsets(row, channels, CHANNELS)
        value = (load(features + at, exists) - mean) * inverse * scale + shift
        if residual is not None:
            value += load(residual + at, exists)
        tl.store(result + at, tl.where(value > 0, value, value * slope), exists)


@triton.jit(do_not_specialize=["rows"])
def _sum_gradients(
    gradient: tensor, features: tensor, statistics: tensor, scales: tensor, shifts: tensor,
    result: tensor, inner: tensor, sums: tensor, slope: tensor, rows: tensor, channels: tensor,
    ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    mean, inverse, scale, shift = _load_affine(statistics, scales, shifts, channels, CHANNELS)
    of_shift = tl.zeros((ROWS, CHANNELS), tl.float32)
    of_scale = tl.zeros((ROWS, CHANNELS), tl.float32)
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row, exists = own_rows(start, rows, channels, ROWS, CHANNELS)
        at = offsets(row, channels, CHANNELS)
        standard = (load(features + at, exists) - mean) * inverse
        sign = standard * scale + shift if result is None else load(result + at, exists)
        value = load(gradient + at, exists) * tl.where(sign > 0, 1.0, slope)
        if inner is not None:
            tl.store(inner + at, value, exists)
        of_shift += value
        of_scale += value * standard
    store_sum(sums, of_shift, 0, 2, channels, CHANNELS)
    store_sum(sums, of_scale, 1, 2, channels, CHANNELS)


@triton.jit(do_not_specialize=["rows"])
def _differentiate(
    gradient: tensor, features: tensor, statistics: tensor, scales: tensor, shifts: tensor,
    sums: tensor, result: tensor, slope: tensor, rows: tensor, channels: tensor, ROWS: constexpr,
    CHANNELS: constexpr,
) -> None:  # fmt: skip
    """Without `sums`, the statistics are constants."""
    mean, inverse, scale, shift = _load_affine(statistics, scales, shifts, channels, CHANNELS)
    if sums is not None:
        of_shift = load_channels(sums, 2 * tl.program_id(2), channels, CHANNELS) / rows
        of_scale = load_channels(sums, 2 * tl.program_id(2) + 1, channels, CHANNELS) / rows
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row, exists = own_rows(start, rows, channels, ROWS, CHANNELS)
        at = offsets(row, channels, CHANNELS)
        standard = (load(features + at, exists) - mean) * inverse
        value = load(gradient + at, exists) * tl.where(standard * scale + shift > 0, 1.0, slope)
        if sums is not None:
            value -= of_shift + standard * of_scale
        tl.store(result + at, value * inverse * scale, exists)
