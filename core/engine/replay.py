"""Recording a step as a CUDA graph, since Python issues its kernels slower than a GPU runs them."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from unstyle.core.devices import RECORDING
from unstyle.core.method import Batch

Batches = Mapping[str, Batch]
Step = Callable[[Batches], dict[str, Tensor]]

# A first step chooses and compiles kernels and makes the optimizers' state; none can be recorded.
_REHEARSALS = 1


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    names: list[str]
    readings: Tensor


class Replay:
    """Steps of one `routine` run the same kernels on the same memory, so one stands for all."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._memory = torch.cuda.graph_pool_handle()  # no recording outlasts its own replay
        self._rehearsed = Counter[Hashable]()
        self._recordings: dict[Hashable, _Recording] = {}

    def take(self, step: Step, routine: Hashable, batches: Batches) -> dict[str, Tensor]:
        if self._rehearsed[routine] < _REHEARSALS:
            self._rehearsed[routine] += 1
            return self._rehearse(step, batches)
        if routine not in self._recordings:
            self._recordings[routine] = self._record(step, batches)
        recording = self._recordings[routine]
        for place, tensor in zip(recording.inputs, _tensors(batches), strict=True):
            place.copy_(tensor)
        recording.graph.replay()
        return dict(zip(recording.names, recording.readings.clone(), strict=True))

    def _rehearse(self, step: Step, batches: Batches) -> dict[str, Tensor]:
        """On the recording's stream, for which libraries keep workspaces of their own."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            readings = step(batches)
        torch.cuda.current_stream().wait_stream(self._stream)
        return readings

    def _record(self, step: Step, batches: Batches) -> _Recording:
        kept = {name: deepcopy(batch) for name, batch in batches.items()}
        graph = torch.cuda.CUDAGraph()
        with RECORDING, torch.cuda.graph(graph, self._memory, self._stream, "thread_local"):
            readings = step(kept)
            stacked = torch.stack([*readings.values()])
        return _Recording(graph, _tensors(kept), [*readings], stacked)


def _tensors(batches: Batches) -> list[Tensor]:
    return [own for batch in batches.values() for own in vars(batch).values() if own is not None]
