"""The fused twins of a ResNet's blocks and of SagNet's styles."""

from typing import Any

from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck

from unstyle.core.kernels.normalization import batch_norm, instance_norm, moments
from unstyle.core.networks.stages import Stem
from unstyle.core.networks.styles import Style, Styler


class FusedStem(Stem):
    def forward(self, features: Tensor) -> Tensor:
        return batch_norm(self.conv1(features), self.bn1, pools=True)


class FusedBasicBlock(BasicBlock):  # type: ignore[misc]
    def forward(self, features: Tensor) -> Tensor:
        inner = batch_norm(self.conv1(features), self.bn1)
        return batch_norm(self.conv2(inner), self.bn2, _shortcut(self, features))


class FusedBottleneck(Bottleneck):  # type: ignore[misc]
    def forward(self, features: Tensor) -> Tensor:
        inner = batch_norm(self.conv1(features), self.bn1)
        inner = batch_norm(self.conv2(inner), self.bn2)
        return batch_norm(self.conv3(inner), self.bn3, _shortcut(self, features))


def _shortcut(block: Any, features: Tensor) -> Tensor:
    if block.downsample is None:
        return features
    convolution, norm = block.downsample
    return batch_norm(convolution(features), norm, slope=1.0)


class FusedStyler(Styler):
    def measure(self, features: Tensor) -> Style:
        return Style(*(own[..., None, None] for own in moments(features)))

    def impose(self, features: Tensor, own: Style, new: Style) -> Tensor:
        return instance_norm(features, new.deviation.flatten(1), new.mean.flatten(1))


TWINS: dict[type[nn.Module], type[nn.Module]] = {
    Stem: FusedStem,
    BasicBlock: FusedBasicBlock,
    Bottleneck: FusedBottleneck,
    Styler: FusedStyler,
}
