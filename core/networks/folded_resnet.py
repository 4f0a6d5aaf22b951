"""A trained ResNet up to its pooled features, with BatchNorm folded into the convolutions.

It is built from the weights alone, because importing torchvision takes as long as importing torch.
"""

from collections.abc import Mapping
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unstyle.core.networks.blanks import without_weights

_EPSILON = 1e-5  # of torchvision's BatchNorm
_CPU_PIXELS = 2**18  # the large maps are made for a few images at a time, to stay in the cache

Weights = Mapping[str, Tensor]


class FoldedResNet(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.stem = _folded(weights, "conv1", "bn1", stride=2)
        self.early = nn.Sequential(*_blocks(weights, 1), *_blocks(weights, 2))
        self.late = nn.Sequential(*_blocks(weights, 3), *_blocks(weights, 4))
        self.width = len(weights["layer4.0.downsample.0.weight"])

    def forward(self, images: Tensor) -> Tensor:
        at_once = _CPU_PIXELS // images.shape[2:].numel() if images.is_cpu else len(images)
        parts = images.split(max(1, at_once))
        maps = [self.early(_pooled(self.stem(part)).relu_()) for part in parts]
        return self.late(torch.cat(maps)).mean((2, 3))


def fold_norms(network: nn.Module) -> nn.Module:
    """In place, in a network of torchvision's blocks, where a norm follows its convolution."""
    for parent in list(network.modules()):
        for (first, layer), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.add_module(first, nn.utils.fuse_conv_bn_eval(layer, norm))
                parent.add_module(second, nn.Identity())
    return network


class _Block(nn.Module):
    def __init__(self, weights: Weights, name: str, stride: int) -> None:
        super().__init__()
        depth = 3 if f"{name}.conv3.weight" in weights else 2
        self.convolutions = nn.ModuleList(
            _folded(weights, f"{name}.conv{n}", f"{name}.bn{n}", stride if n == depth - 1 else 1)
            for n in range(1, depth + 1)
        )
        self.shortcut: nn.Module = nn.Identity()
        if f"{name}.downsample.0.weight" in weights:
            self.shortcut = _folded(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)

    def forward(self, features: Tensor) -> Tensor:
        first, *others = self.convolutions
        change = first(features)
        for convolution in others:
            change = convolution(change.relu_())
        return change.add_(self.shortcut(features)).relu_()


def _blocks(weights: Weights, layer: int) -> list[_Block]:
    count = len({key.split(".")[1] for key in weights if key.startswith(f"layer{layer}.")})
    strides = [1 if layer == 1 else 2] + [1] * (count - 1)
    return [_Block(weights, f"layer{layer}.{n}", stride) for n, stride in enumerate(strides)]


def _folded(weights: Weights, convolution: str, norm: str, stride: int) -> nn.Conv2d:
    kernel = weights[f"{convolution}.weight"]
    scale = weights[f"{norm}.weight"] * (weights[f"{norm}.running_var"] + _EPSILON).rsqrt()
    shift = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    outputs, inputs, side, _ = kernel.shape
    with without_weights():
        folded = nn.Conv2d(inputs, outputs, side, stride, side // 2)
    folded.load_state_dict({"weight": kernel * scale.view(-1, 1, 1, 1), "bias": shift}, assign=True)
    return folded.requires_grad_(False)


def _pooled(maps: Tensor) -> Tensor:
    """On a CPU, torch's pooling spends most of its time on indices that only training needs."""
    if not maps.is_cpu or maps.requires_grad:
        return F.max_pool2d(maps, 3, 2, 1)
    for _ in range(2):
        even, odd = maps[:, :, ::2].clone(), maps[:, :, 1::2]
        even[:, :, : odd.shape[2]].clamp_(min=odd)
        even[:, :, 1:].clamp_(min=odd[:, :, : even.shape[2] - 1])
        maps = even.mT
    return maps
