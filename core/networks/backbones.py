"""The backbones by name, and how each divides into stages."""

from collections import OrderedDict
from collections.abc import Mapping

import torch
import torchvision
from torch import Tensor, nn

from unstyle.core.method import Compilable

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
        Stage(OrderedDict((name, backbone.get_submodule(name)) for name in names))
        for names in _RESNET_STAGES
    ]
