"""A ResNet's stem, for CPUs that compute in float32, without its largest tensors.

BatchNorm is monotone in each channel, so pooling can come before it, on a quarter of the pixels.
The convolution then runs on a few images at a time, and only its statistics span the batch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_PIXELS_AT_ONCE = 2**18
_BATCH = (0, 2, 3)


def pool_then_normalize(
    images: Tensor, convolution: nn.Conv2d, norm: nn.BatchNorm2d, pool: nn.MaxPool2d
) -> Tensor:
    """Equals `pool(norm(convolution(images)))` in training, and updates `norm` likewise."""
    # Where BatchNorm reverses the order, the largest output comes from the smallest input.
    sign = torch.where(norm.weight < 0, -1.0, 1.0)
    kernel = convolution.weight * sign.view(-1, 1, 1, 1)

    def summarize(part: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
        features = F.conv2d(part, kernel, None, convolution.stride, convolution.padding)
        squares = features * features
        return pool(features), features.sum(_BATCH), squares.sum(_BATCH), features[:, 0].numel()

    parts = images.split(max(1, _PIXELS_AT_ONCE // images.shape[2:].numel()))
    # Convolving again on the way back costs a twentieth of a step and saves a tenth of its memory.
    summaries = [checkpoint(summarize, part, use_reentrant=False) for part in parts]
    pooled, sums, squares, counts = zip(*summaries, strict=True)
    count = sum(counts)
    mean = torch.stack(sums).sum(0) / count
    variance = (torch.stack(squares).sum(0) / count - mean.square()).clamp(min=0)
    _track(norm, sign * mean, variance * count / (count - 1))

    scale = sign * norm.weight * (variance + norm.eps).rsqrt()
    shift = norm.bias - mean * scale
    return torch.cat([shift.view(-1, 1, 1).addcmul(part, scale.view(-1, 1, 1)) for part in pooled])


@torch.no_grad()
def _track(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor) -> None:
    assert norm.momentum is not None
    norm.get_buffer("running_mean").lerp_(mean, norm.momentum)
    norm.get_buffer("running_var").lerp_(variance, norm.momentum)
    norm.get_buffer("num_batches_tracked").add_(1)
