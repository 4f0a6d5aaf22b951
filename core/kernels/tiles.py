"""How kernels divide a channels-last map: as groups of rows, each row one pixel's channels."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

_PROGRAMS = 1024  # several for each of a GPU's processors
_TILE = 2048  # elements
_WIDEST = 64  # channels


@dataclass(frozen=True)
class Tiling:
    """A program keeps to one group and a few channels, so it can sum over the rows it visits."""

    groups: int
    rows: int  # in each group
    channels: int

    def run(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        grid, (tall, wide) = self._grid(), self._tile()
        kernel[grid](*arguments, self.rows, self.channels, ROWS=tall, CHANNELS=wide, **constants)

    def partial_sums(self, count: int, like: Tensor) -> Tensor:
        """[groups, programs, count, channels], for `store_sum`."""
        shape = self.groups, self._grid()[0], count, self.channels
        return like.new_empty(shape, dtype=torch.float32)

    def _tile(self) -> tuple[int, int]:
        wide = min(_WIDEST, 1 << (self.channels - 1).bit_length())
        return _TILE // wide, wide

    def _grid(self) -> tuple[int, int, int]:
        tall, wide = self._tile()
        across = -(-self.channels // wide)
        down = min(-(-self.rows // tall), max(1, _PROGRAMS // (across * self.groups)))
        return down, across, self.groups


def channels_last(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last)


def new_map(like: Tensor, height: int, width: int, dtype: torch.dtype | None = None) -> Tensor:
    return like.new_empty(len(like), height, width, like.shape[1], dtype=dtype).permute(0, 3, 1, 2)


@triton.jit
def own_channels(CHANNELS: constexpr) -> tensor:
    return tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]


@triton.jit
def own_rows(
    start: tensor, rows: tensor, channels: tensor, ROWS: constexpr, CHANNELS: constexpr
) -> tuple[tensor, ...]:
    """A tile's rows, counted over all groups, and which of its elements exist."""
    row = start + tl.arange(0, ROWS)[:, None]
    exists = (row < rows) & (own_channels(CHANNELS) < channels)
    return tl.program_id(2) * rows + row, exists


@triton.jit
def offsets(row: tensor, channels: tensor, CHANNELS: constexpr) -> tensor:
    return row.to(tl.int64) * channels + own_channels(CHANNELS)


@triton.jit
def load(pointers: tensor, exists: tensor) -> tensor:
    return tl.load(pointers, exists, other=0).to(tl.float32)


@triton.jit
def load_channels(values: tensor, row: tensor, channels: tensor, CHANNELS: constexpr) -> tensor:
    """This program's part of one row of `values`."""
    channel = own_channels(CHANNELS)
    return load(values + row * channels + channel, channel < channels)


@triton.jit
def store_sum(
    sums: tensor, tile: tensor, number: tensor, count: tensor, channels: tensor, CHANNELS: constexpr
) -> None:
    """No atomic additions, whose order would change the rounding from run to run."""
    row = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * count + number
    channel = own_channels(CHANNELS)
    tl.store(sums + row * channels + channel, tl.sum(tile, 0)[None, :], channel < channels)
