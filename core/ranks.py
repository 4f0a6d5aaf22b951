"""The processes of one run, and what they compute together. Alone, a process is rank 0 of 1."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from unstyle.core.errors import UnstyleError


@dataclass
class Exchanges:
    """A rank's dealings with the others, kept for the watchdog and for the metrics."""

    begun: int = 0
    waiting_since: float | None = None  # by `time.monotonic`
    seconds: float = 0.0

    @contextmanager
    def one(self) -> Iterator[None]:
        self.begun += 1
        started = self.waiting_since = time.monotonic()
        try:
            yield
        finally:
            self.waiting_since = None
            self.seconds += time.monotonic() - started


class Ranks:
    """Every rank must call the same methods in the same order."""

    def __init__(self, exchanges: Exchanges | None = None) -> None:
        self.exchanges = exchanges or Exchanges()
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.count = dist.get_world_size() if dist.is_initialized() else 1
        # Flags and small objects travel between hosts, so that no rank waits for its GPU.
        with self.exchanging():
            self._hosts: Any = dist.new_group(backend="gloo") if self.count > 1 else None

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def exchanging(self) -> AbstractContextManager[None]:
        """Marks a block that waits for the other ranks."""
        return self.exchanges.one() if self.count > 1 else nullcontext()

    def sum(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            tensor = tensor.clone()
            with self.exchanging():
                dist.all_reduce(tensor)
        return tensor

    def mean(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Average floating-point tensors over the ranks, in one message."""
        if self.count == 1 or not tensors:
            return list(tensors)
        flat = self.sum(torch.cat([tensor.flatten() for tensor in tensors])) / self.count
        pieces = flat.split([tensor.numel() for tensor in tensors])
        return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]

    def whole(self, share: Tensor) -> Tensor:
        """All ranks' shares in order, for a loss that each of them then computes alike.

        A rank's gradient reaches its own share only, enlarged so that their mean is the sum.
        """
        if self.count == 1:
            return share
        shares = [torch.empty_like(share) for _ in range(self.count)]
        with self.exchanging():
            dist.all_gather(shares, share.detach().contiguous())
        if share.requires_grad:
            shares[self.rank] = share + (self.count - 1) * (share - share.detach())
        return torch.cat(shares)

    def any(self, flag: bool) -> bool:
        if self.count == 1:
            return flag
        votes = torch.tensor(int(flag))
        with self.exchanging():
            dist.all_reduce(votes, group=self._hosts)
        return bool(votes)

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, in rank order, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            with self.exchanging():
                dist.all_gather_object(values, value, group=self._hosts)
        return values

    def on_first[T](self, action: Callable[[], T]) -> T:
        """Have the first rank act for all. Every rank gets its answer, or its refusal."""
        answer: Any = None
        try:
            answer = action() if self.is_first else None
        except UnstyleError as error:
            answer = error
        answer = self.gather(answer)[0]
        if isinstance(answer, UnstyleError):
            raise answer
        return answer
