"""The backbones by name, and how each divides into stages."""

from collections import OrderedDict
from collections.abc import Mapping

import torch
import torchvision
from torch import Tensor, nn

from unstyle.core.method import Compilable
from unstyle.core.networks.stem import pool_then_normalize
from unstyle.core.networks.winograd import runs_eagerly_in_cpu_float32

# The stem counts as a stage, as in the SagNet paper.
_RESNET_STAGES = (
    ("conv1", "bn1", "maxpool", "relu"),  # the last two commute, and pooling first is cheaper
    ("layer1",),
    ("layer2",),
    ("layer3",),
    ("layer4",),
)


class Stage(nn.Sequential, Compilable):
    """The layers that produce one size of feature map, under their torchvision names."""

    def forward(self, features: Tensor) -> Tensor:
        # torch.compile skips a forward that is defined inside torch.nn.
        return super().forward(features)


class Stem(Stage):
    conv1: nn.Conv2d
    bn1: nn.BatchNorm2d
    maxpool: nn.MaxPool2d

    def forward(self, features: Tensor) -> Tensor:
        if self.bn1.training and runs_eagerly_in_cpu_float32(features):
            return pool_then_normalize(features, self.conv1, self.bn1, self.maxpool).relu_()
        return super().forward(features)


def plain_backbone(name: str, classes: int) -> nn.Module:
    """torchvision's own module, with random weights."""
    return torchvision.models.get_model(name, num_classes=classes)


def trained_backbone(name: str, classes: int, weights: Mapping[str, Tensor]) -> nn.Module:
    """torchvision's own module holding `weights`, ready to predict."""
    with torch.device("meta"):
        backbone = plain_backbone(name, classes)
    backbone.load_state_dict(weights, assign=True)
    return backbone.eval()


def split_into_stages(backbone: nn.Module) -> list[Stage]:
    return [
        kind(OrderedDict((name, backbone.get_submodule(name)) for name in names))
        for kind, names in zip([Stem, *[Stage] * 4], _RESNET_STAGES, strict=True)
    ]
