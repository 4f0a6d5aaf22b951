"""The processes of one run, and what they compute together. Alone, a process is rank 0 of 1."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


class Ranks:
    """Every rank must call the same methods in the same order."""

    def __init__(self) -> None:
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.count = dist.get_world_size() if dist.is_initialized() else 1
        # Flags and small objects travel between hosts, so that no rank waits for its GPU.
        self._hosts: Any = dist.new_group(backend="gloo") if self.count > 1 else None

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            tensor = tensor.clone()
            dist.all_reduce(tensor)
        return tensor

    def mean(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Average floating-point tensors over the ranks, in one message."""
        if self.count == 1 or not tensors:
            return list(tensors)
        flat = self.sum(torch.cat([tensor.flatten() for tensor in tensors])) / self.count
        pieces = flat.split([tensor.numel() for tensor in tensors])
        return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]

    def any(self, flag: bool) -> bool:
        if self.count == 1:
            return flag
        votes = torch.tensor(int(flag))
        dist.all_reduce(votes, group=self._hosts)
        return bool(votes)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in rank order, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self._hosts)
        return values
