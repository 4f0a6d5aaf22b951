"""A ResNet's max pool, of 3×3 windows at stride 2, taken before the BatchNorm that it follows."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from unstyle.core.kernels.tiles import Tiling, load, load_channels, new_map, offsets, own_rows


def extremes(features: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """Each window's value that is largest once scaled, and its place among the nine."""
    count, channels, height, width = features.shape
    size = (height + 1) // 2, (width + 1) // 2
    kept, places = new_map(features, *size), new_map(features, *size, torch.int8)
    tiling = Tiling(1, count * size[0] * size[1], channels)
    tiling.run(_pool, features, scales, kept, places, height, width)
    return kept, places


def unpooled_gradient(
    gradient: Tensor,
    places: Tensor,
    features: Tensor,
    statistics: Tensor,
    scales: Tensor,
    sums: Tensor | None,
) -> Tensor:
    """From the gradient of the normalized extremes to that of the norm's input."""
    result = torch.empty_like(features)
    tiling = Tiling(1, places[:, 0].numel(), places.shape[1])
    sizes = *features.shape[2:], features[:, 0].numel()
    tiling.run(_unpool, gradient, places, features, statistics, scales, sums, result, *sizes)
    return result


@triton.jit
def _centre(window: tensor, height: tensor, width: tensor) -> tuple[tensor, ...]:
    """Its pixel as a row of the whole map, and that pixel's coordinates."""
    down, across = (height + 1) // 2, (width + 1) // 2
    y, x = window // across % down * 2, window % across * 2
    return (window // (across * down) * height + y) * width + x, y, x


@triton.jit(do_not_specialize=["rows", "height", "width"])
def _pool(
    features: tensor, scales: tensor, kept: tensor, places: tensor, height: tensor, width: tensor,
    rows: tensor, channels: tensor, ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    sign = tl.where(load_channels(scales, 0, channels, CHANNELS) < 0, -1.0, 1.0)
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        window, exists = own_rows(start, rows, channels, ROWS, CHANNELS)
        centre, y, x = _centre(window, height, width)
        best = tl.full((ROWS, CHANNELS), -float("inf"), tl.float32)
        place = tl.zeros((ROWS, CHANNELS), tl.int32)
        for down in tl.static_range(-1, 2):
            for across in tl.static_range(-1, 2):
                inside = (y + down >= 0) & (y + down < height)
                inside = exists & (inside & (x + across >= 0) & (x + across < width))
                at = offsets(centre + down * width + across, channels, CHANNELS)
                value = sign * load(features + at, inside)
                better = inside & (value > best)
                best = tl.where(better, value, best)
                place = tl.where(better, 3 * down + across, place)
        at = offsets(window, channels, CHANNELS)
        tl.store(kept + at, sign * best, exists)
        tl.store(places + at, place.to(tl.int8), exists)


@triton.jit(do_not_specialize=["rows", "height", "width", "count"])
def _unpool(
    gradient: tensor, places: tensor, features: tensor, statistics: tensor, scales: tensor,
    sums: tensor, result: tensor, height: tensor, width: tensor, count: tensor, rows: tensor,
    channels: tensor, ROWS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    """Each window writes the 2×2 pixels from its centre on, which up to four windows cover."""
    mean = load_channels(statistics, 0, channels, CHANNELS)
    inverse = load_channels(statistics, 1, channels, CHANNELS)
    scale = load_channels(scales, 0, channels, CHANNELS) * inverse
    if sums is not None:
        of_shift = load_channels(sums, 0, channels, CHANNELS) / count
        of_scale = load_channels(sums, 1, channels, CHANNELS) / count
    for start in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        window, exists = own_rows(start, rows, channels, ROWS, CHANNELS)
        centre, y, x = _centre(window, height, width)
        for down in tl.static_range(2):
            for across in tl.static_range(2):
                value = tl.zeros((ROWS, CHANNELS), tl.float32)
                for below in tl.static_range(down + 1):
                    for beside in tl.static_range(across + 1):
                        inside = exists & ((y + 2 * below < height) & (x + 2 * beside < width))
                        at = offsets(
                            window + below * ((width + 1) // 2) + beside, channels, CHANNELS
                        )
                        place = 3 * (down - 2 * below) + across - 2 * beside
                        chosen = tl.load(places + at, inside, other=0) == place
                        value += tl.where(chosen, load(gradient + at, inside), 0.0)
                inside = exists & ((y + down < height) & (x + across < width))
                at = offsets(centre + down * width + across, channels, CHANNELS)
                if sums is not None:
                    value -= of_shift + (load(features + at, inside) - mean) * inverse * of_scale
                tl.store(result + at, value * scale, inside)
