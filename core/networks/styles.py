"""An image's style: the mean and the deviation of each channel of its features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from unstyle.core.options import MixStyleOptions

_EPSILON = 1e-5


class Style(NamedTuple):
    mean: Tensor  # [N, C, 1, 1], in float32
    deviation: Tensor

    def of(self, images: Tensor) -> "Style":
        """These images' styles, as constants."""
        return Style(*(part.detach()[images] for part in self))

    def mixed(self, other: Tensor, share: Tensor) -> "Style":
        """Each image keeps a `share` of its own, and takes the rest from the image `other`."""
        return Style(*(part[other].lerp(part, share) for part in self))


class Styler(nn.Module):
    """A module, so that a GPU's kernels can take its place."""

    def measure(self, features: Tensor) -> Style:
        features = features.float()
        mean = features.mean((2, 3), keepdim=True)
        length = torch.linalg.vector_norm(features - mean, dim=(2, 3), keepdim=True)
        return Style(mean, (length.square() / features.shape[2:].numel() + _EPSILON).sqrt())

    def impose(self, features: Tensor, own: Style, new: Style) -> Tensor:
        """The content of features whose style is `own`, in the `new` one."""
        restyled = new.mean.addcmul(features - own.mean, new.deviation / own.deviation)
        return restyled.to(features.dtype)


def mix_style(features: Tensor, options: MixStyleOptions) -> Tensor:
    """MixStyle: Zhou et al., ICLR 2021. Unlike SagNet's, its styles pass no gradient."""
    if torch.rand(()) >= options.chance:
        return features
    count, device, styler = len(features), features.device, Styler()
    share = torch.distributions.Beta(options.alpha, options.alpha).sample((count, 1, 1, 1))
    style, other = styler.measure(features.detach()), torch.randperm(count, device=device)
    return styler.impose(features, style, style.mixed(other, share.to(device, non_blocking=True)))
