"""3×3 convolutions in a quarter of the multiplications, for CPUs that compute in float32.

This is F(4×4, 3×3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks": tiles
of the image and the kernel are evaluated at 6×6 points, multiplied point by point, and
interpolated back. torch's CPU kernels do every multiplication.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # and infinity; these round less than 0, ±1, ±2
_CACHED_ELEMENTS = 2**20  # images are transformed a few at a time, to stay in the cache

# Below these, transforming the images or the kernel costs more than it saves.
_FEWEST_CHANNELS = 64
_FEWEST_TILES = 32
# With AVX-512, direct convolutions double their speed, and on AMD's processors `bmm` does not.
_SUITS_THE_CPU = torch.backends.cpu.get_cpu_capability() != "AVX512"


class WinogradConv2d(nn.Conv2d):
    """A convolution of 3×3 kernels at stride 1, which takes the short way where that is faster."""

    def forward(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        if not runs_eagerly_in_cpu_float32(images):
            return super().forward(images)
        if height == width == 1:  # the kernel's rim meets only padding
            return F.conv2d(images, self.weight[:, :, 1:2, 1:2], self.bias)
        narrow = min(self.in_channels, self.out_channels) < _FEWEST_CHANNELS
        if not _SUITS_THE_CPU or narrow or count * _tiling(height, width).tiles < _FEWEST_TILES:
            return super().forward(images)
        # A view is a node of the graph, which `is_wanted` can ask about; a parameter is not.
        result = _Convolution.apply(images.view_as(images), self.weight.view_as(self.weight))
        return result if self.bias is None else result.add_(self.bias.view(-1, 1, 1))


def use_winograd(network: nn.Module) -> None:
    """Convert the convolutions that allow it, in place. Their parameters stay as they are."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and layer.groups == 1:
            shape = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
            if shape == ((3, 3), (1, 1), (1, 1), (1, 1)):
                layer.__class__ = WinogradConv2d


def runs_eagerly_in_cpu_float32(images: Tensor) -> bool:
    """Elsewhere, torch's own kernels are the faster."""
    special = torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
    return not special and images.is_cpu and images.dtype == torch.float32


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, kernel: Tensor) -> Tensor:
        ctx.save_for_backward(images, kernel)
        return _convolve(images, kernel)[0]

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, Tensor | None]:
        images, kernel = ctx.saved_tensors
        wanted = [is_wanted(node) for node, _ in ctx.next_functions]
        if not wanted[1]:
            return _Convolution.apply(slope.view_as(slope), _turned(kernel)), None
        if torch.is_grad_enabled() or not wanted[0]:
            # Left to torch: the kernel's gradient alone, or one that is differentiated again.
            geometry = (1, 1), (1, 1), (1, 1), False, (0, 0), 1
            return torch.ops.aten.convolution_backward(
                slope, images, kernel, None, *geometry, [*wanted, False]
            )[:2]
        of_images, of_turned = _convolve(slope, _turned(kernel), images)
        assert of_turned is not None
        return of_images, _turned(of_turned)


def is_wanted(node: Any) -> bool:
    """`needs_input_grad` is true even in a pass that is restricted to other parameters."""
    return node is not None and torch._C._will_engine_execute_node(node)


def _turned(kernel: Tensor) -> Tensor:
    """The kernel that carries a gradient back."""
    return kernel.flip(2, 3).transpose(0, 1)


def _convolve(
    images: Tensor, kernel: Tensor, weighting: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The convolution and, from the same tiles, the kernel's gradient of its weighted sum."""
    count, _, height, width = images.shape
    outputs, inputs = kernel.shape[:2]
    tiling = _tiling(height, width)
    taps = kernel.permute(2, 3, 0, 1).reshape(9, -1)
    weights = (tiling.of_kernel @ taps).view(-1, outputs, inputs)
    result = torch.empty(count, outputs, height, width, memory_format=torch.channels_last)
    gradient = torch.empty(0 if weighting is None else weights.shape)
    for part in tiling.parts(count, max(inputs, outputs)):
        values = tiling.evaluate(images[part], margin=1)
        tiling.interpolate(torch.bmm(values, weights.mT), out=result[part])
        if weighting is not None:
            shares = tiling.evaluate(weighting[part], margin=0)
            gradient.baddbmm_(shares.mT, values, beta=1 if part.start else 0)
    if weighting is None:
        return result, None
    gradient = (tiling.of_kernel.T @ gradient.flatten(1)).view(3, 3, outputs, inputs)
    return result, gradient.permute(2, 3, 0, 1)


class _Tiling:
    """Images of one size as square tiles, and those as values: [points, tiles, channels]."""

    def __init__(self, height: int, width: int) -> None:
        side = 4 if max(height, width) > 2 else 2
        self._pixels = height * width
        self.tiles = -(-height // side) * -(-width // side)

        def evaluation(terms: int) -> np.ndarray:
            finite = np.vander(_POINTS[: side + 1], terms, increasing=True)
            return np.vstack([finite, np.eye(terms)[-1]])

        def layout(margin: int) -> Tensor:
            """The pixel at each place of each tile, or -1 outside the image."""
            padding = (margin, margin + -width % side, margin, margin + -height % side)
            numbers = F.pad(torch.arange(height * width).view(height, width), padding, value=-1)
            span = side + 2 * margin
            return numbers.unfold(0, span, side).unfold(1, span, side).flatten()

        matrices = evaluation(3), evaluation(side), np.linalg.inv(evaluation(side + 2)).T
        self.of_kernel, *self._of_tile = (torch.tensor(np.kron(m, m)).float() for m in matrices)
        self._layouts = layout(0), layout(1)
        self._places = self._layouts[0].argsort()[-self._pixels :]

    def parts(self, count: int, channels: int) -> Iterator[slice]:
        # Each part reads the whole kernel again, so a wide layer needs many tiles in one.
        tiles = max(_CACHED_ELEMENTS // (len(self.of_kernel) * channels), channels)
        at_once = -(-tiles // self.tiles)
        return (slice(start, start + at_once) for start in range(0, count, at_once))

    def evaluate(self, images: Tensor, margin: int) -> Tensor:
        """A tile of input has a `margin` of 1, and a tile of output has none."""
        layout, matrix = self._layouts[margin], self._of_tile[margin]
        # Selecting rows is several times faster than copying a strided view of the same tiles.
        sources = _in_each_image(layout.clamp(min=0), len(images), self._pixels)
        outside = _in_each_image((layout < 0).nonzero().flatten(), len(images), len(layout))
        tiles = _rows(images).index_select(0, sources).index_fill_(0, outside, 0)
        return _applied(matrix, tiles.view(-1, matrix.shape[1], images.shape[1])).transpose(0, 1)

    def interpolate(self, values: Tensor, out: Tensor) -> None:
        tiles = _applied(self._of_tile[0].T, values.transpose(0, 1))
        places = _in_each_image(self._places, len(out), len(self._layouts[0]))
        torch.index_select(tiles.flatten(0, 1), 0, places, out=_rows(out))


_tiling = lru_cache(maxsize=64)(_Tiling)


def _in_each_image(places: Tensor, count: int, stride: int) -> Tensor:
    return (torch.arange(0, count * stride, stride).view(-1, 1) + places).flatten()


def _applied(matrix: Tensor, tiles: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles)


def _rows(images: Tensor) -> Tensor:
    """A row of channels for each pixel: a view, if the channels are last."""
    return images.permute(0, 2, 3, 1).flatten(0, 2)
