"""MMD between all pairs of sources, under DomainBed's sum of Gaussian kernels."""

import torch
from torch import Tensor

from unstyle.core.methods.by_domain import squared_distances
from unstyle.core.methods.coral import CORAL

_SHARPNESSES = (0.001, 0.01, 0.1, 1, 10, 100, 1000)


class MMD(CORAL):
    replayable = True

    def products(self, features: Tensor, shares: Tensor) -> Tensor:
        """Of the domains' mean embeddings under the kernel."""
        distances = squared_distances(features)
        kernel = torch.stack([(-own * distances).exp() for own in _SHARPNESSES]).sum(0)
        return shares @ kernel @ shares.T
