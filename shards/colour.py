"""Colour changes and normalization of a whole batch, on its device.

DALI's own colour operator is not torchvision's: it turns contrast about 128 rather than the
image's mean, and its hue is no HSV shift.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from unstyle.core.kernels import runs_kernels
from unstyle.core.preprocessing import Preprocessing
from unstyle.shards.augmentation import BRIGHTNESS, CONTRAST, HUE, SATURATION, ColourChanges
from unstyle.shards.torch_threads import lone_threads

Change = Callable[[Tensor, Sequence[float]], None]  # in place, of [N, 3, H, W] and by N amounts

_UNCHANGED_AT_ONCE = 8
_WHITE = 255


def to_network_input(
    crops: Tensor, preprocessing: Preprocessing, changes: ColourChanges | None = None
) -> Tensor:
    """From uint8 [N, H, W, 3] to normalized float32 [N, 3, H, W], channels last."""
    if runs_kernels(crops.device):
        from unstyle.shards import kernels

        return kernels.convert(crops, preprocessing, changes)
    convert = convert_together if crops.is_cuda else _convert_in_groups
    return convert(crops.permute(0, 3, 1, 2), preprocessing, changes)


def convert_together(crops: Tensor, view: Preprocessing, changes: ColourChanges | None) -> Tensor:
    """For a GPU where Triton cannot run."""
    planes = crops.to(torch.float32, memory_format=torch.contiguous_format)
    return _finished(planes, view, changes).contiguous(memory_format=torch.channels_last)


def _convert_in_groups(crops: Tensor, view: Preprocessing, changes: ColourChanges | None) -> Tensor:
    """In few passes over memory, for a CPU: a group's changes come in one order."""
    inputs = crops.numpy()
    outputs = _aligned(inputs.size).reshape(crops.permute(0, 2, 3, 1).shape).transpose(0, 3, 1, 2)

    def convert(group: list[int]) -> None:
        planes = torch.from_numpy(inputs[group].astype(np.float32, order="C"))
        outputs[group] = _finished(planes, view, changes and changes[group]).numpy()

    groups = defaultdict(list)
    for number in range(len(crops)):
        key = changes.order[number].tobytes() if changes else number // _UNCHANGED_AT_ONCE
        groups[key].append(number)
    with lone_threads(max(1, torch.get_num_threads() - 1)) as pool:  # one is left for decoding
        list(pool.map(convert, groups.values()))
    return torch.from_numpy(outputs)


def _aligned(count: int) -> np.ndarray:
    """As `torch.empty`, for which glibc finds no room in the last batch's place, and maps more."""
    floats = np.empty(count + 16, np.float32)
    return floats[-floats.ctypes.data % 64 // 4 :][:count]


def _finished(planes: Tensor, view: Preprocessing, changes: ColourChanges | None) -> Tensor:
    if changes:
        _change(planes, changes)
    mean, std = _beside(planes, [view.mean, view.std]).view(2, 3, 1, 1) * _WHITE
    return planes.sub_(mean).mul_(1 / std)


def _change(images: Tensor, changes: ColourChanges) -> None:
    """Each image has its own order of the four changes."""
    amounts = changes.amounts.T.tolist()
    for due in changes.order.T.tolist():
        for kind in set(due):
            change, neutral = _KINDS[kind]
            own = enumerate(amounts[kind])
            _apply(change, images, {n: by for n, by in own if due[n] == kind and by != neutral})
    _apply(_saturate, images, {n: 0.0 for n, grey in enumerate(changes.grey.tolist()) if grey})


def _apply(change: Change, images: Tensor, amounts: dict[int, float]) -> None:
    if len(amounts) == len(images):
        change(images, [*amounts.values()])
    elif amounts:
        places = _beside(images, [*amounts], np.int64)
        change(chosen := images.index_select(0, places), [*amounts.values()])
        images.index_copy_(0, places, chosen)


def _brighten(images: Tensor, factors: Sequence[float]) -> None:
    images.mul_(_for_each_image(images, factors)).clamp_(0, _WHITE)


def _stretch_contrast(images: Tensor, factors: Sequence[float]) -> None:
    share, mean = _for_each_image(images, factors), _grey(images.mean((2, 3), keepdim=True))
    images.mul_(share).add_(mean.mul_(1 - share)).clamp_(0, _WHITE)


def _saturate(images: Tensor, factors: Sequence[float]) -> None:
    images.lerp_(_grey(images), 1 - _for_each_image(images, factors)).clamp_(0, _WHITE)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.chunk(3, dim=1)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _turn_hue(images: Tensor, turns: Sequence[float]) -> None:
    """An HSV shift that never computes the hue.

    Whole thirds of a turn only rename the channels, which leaves at most one side of the colour
    hexagon. Along that, a channel moves by as much as the gap between the other two exceeds a
    threshold, and stays between the pixel's smallest and largest.
    """
    thirds = np.round(np.multiply(turns, 3))
    sides = np.multiply(turns, 6) - 2 * thirds
    slack, direction = _beside(images, [1 - abs(sides), np.sign(sides)]).view(2, -1, 1, 1, 1)
    top, bottom = images.amax(1, keepdim=True), images.amin(1, keepdim=True)
    threshold = (top - bottom).mul_(slack)
    gaps, channels = torch.empty_like(images), images.unbind(1)
    for channel, gap in enumerate(gaps.unbind(1)):
        torch.sub(channels[channel - 1], channels[channel - 2], out=gap)
    gaps.sub_(gaps.clamp(-threshold, threshold))
    turned = torch.addcmul(images, gaps, direction, out=gaps).clamp_(bottom, top)
    renamed = 3 * np.arange(len(images))[:, None] + (np.arange(3) - thirds[:, None]) % 3
    places = _beside(images, renamed.ravel(), np.int64)
    torch.index_select(turned.flatten(0, 1), 0, places, out=images.flatten(0, 1))


_KINDS: dict[int, tuple[Change, float]] = {  # each with the amount that changes nothing
    BRIGHTNESS: (_brighten, 1),
    CONTRAST: (_stretch_contrast, 1),
    SATURATION: (_saturate, 1),
    HUE: (_turn_hue, 0),
}


def _for_each_image(images: Tensor, values: Sequence[float]) -> Tensor:
    return _beside(images, values).view(-1, 1, 1, 1)


def _beside(images: Tensor, values: ArrayLike, kind: type = np.float32) -> Tensor:
    """`values` on the images' device, without waiting for it."""
    return torch.from_numpy(np.asarray(values, kind)).to(images.device, non_blocking=True)
