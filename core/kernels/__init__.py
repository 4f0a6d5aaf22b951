"""Triton kernels that do several layers' work in one pass over a GPU's memory.

The networks stay plain. `fuse` gives their modules classes that compute the same from the same
parameters.
"""

import logging
from functools import cache

import torch
from torch import nn

from unstyle.core.errors import first_line

log = logging.getLogger(__name__)


def fuse(network: nn.Module) -> None:
    """In place. Its norms can then be differentiated only once."""
    from unstyle.core.kernels import classifier, stargan

    twins = classifier.TWINS | stargan.TWINS
    for layer in network.modules():
        layer.__class__ = twins.get(type(layer), type(layer))


@cache
def runs_kernels(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    try:
        from unstyle.core.kernels.normalization import moments

        moments(torch.ones(1, 1, 1, 1, device=device))
    except Exception as error:  # Triton has no class for a missing compiler, header or driver
        log.warning(
            "Triton cannot run (%s), so steps are slower; it needs gcc and Python's headers",
            first_line(error),
        )
        return False
    return True
