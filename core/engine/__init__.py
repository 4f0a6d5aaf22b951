"""The engine runs a method's phases: precision, layout, gradients and optimizers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from unstyle.core.engine.gradients import phase_gradients
from unstyle.core.engine.replay import Replay
from unstyle.core.engine.updater import Updater
from unstyle.core.engine.zero import ZeroUpdater
from unstyle.core.kernels import fuse, runs_kernels
from unstyle.core.method import Batch, Compilable, Method
from unstyle.core.networks.strided import convolve_narrow_maps_in_float32
from unstyle.core.networks.winograd import use_winograd
from unstyle.core.ranks import Ranks


@dataclass(frozen=True)
class Execution:
    """How the mathematics is carried out."""

    device: torch.device
    zero_stage: int | None = None  # None: one process, with nothing to shard or to average
    bf16: bool = False
    compile: bool = False
    replay: bool = False  # where the device, the method and `zero_stage` allow it


class Engine:
    """Takes a method through `steps` steps, from the start or from an earlier engine's `state`."""

    def __init__(
        self,
        method: Method,
        execution: Execution,
        ranks: Ranks,
        *,
        steps: int,
        seed: int,
        state: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.method = method.to(execution.device).train()
        self.execution = execution
        self.ranks = ranks
        self.steps = steps
        self.seed = seed
        if state is not None:
            self._load_method(state)  # before ZeRO takes its own copy of the weights
        if execution.zero_stage is None:
            # ZeRO needs contiguous weights; there, the images alone carry the layout.
            method.to(memory_format=torch.channels_last)
        use_winograd(method)
        if execution.bf16 and execution.device.type == "cpu":
            convolve_narrow_maps_in_float32(method)
        alone_on_gpu = execution.device.type == "cuda" and execution.zero_stage is None
        self.replays = execution.replay and method.replayable and alone_on_gpu
        self._replay = Replay(execution.device) if self.replays else None
        method.clock = method.clock.to(execution.device)
        if execution.compile:
            _compile(method)
        elif self.replays and runs_kernels(execution.device):
            fuse(method)

        self.groups = method.groups()
        names = {parameter: name for name, parameter in method.named_parameters()}
        with ranks.exchanging():
            self.updaters = {
                name: Updater(group, names, self.replays)
                if execution.zero_stage is None
                else ZeroUpdater(group, names, execution.zero_stage)
                for name, group in self.groups.items()
            }
            for name, updater in self.updaters.items():
                updater.load_state(section(state or {}, f"optimizer/{name}"))

    def step(self, batches: Mapping[str, Batch], step: int) -> dict[str, Tensor]:
        """Take `step` (from 1). Returns this rank's losses, gradient norms and health."""
        seed_step(self.seed, step, self.ranks.rank)
        self.method.clock.fill_(step)
        for name, rate in self.rates(step).items():
            self.updaters[name].set_rate(rate)
        run = partial(self._run_phases, step)
        if self._replay is None:
            return run(batches)
        return self._replay.take(run, self.method.routine(step), batches)

    def rates(self, step: int) -> dict[str, float]:
        return {name: own.optimizer.rate(step - 1, self.steps) for name, own in self.groups.items()}

    def deployed_weights(self) -> dict[str, Tensor]:
        """A copy of the deployed model's tensors, with statistics averaged over the ranks."""
        deployed = self.method.deployed()
        statistics = {name: b for name, b in deployed.named_buffers() if b.is_floating_point()}
        agreed = dict(zip(statistics, self.ranks.mean(list(statistics.values())), strict=True))
        return {name: stored_copy(agreed.get(name, t)) for name, t in deployed.state_dict().items()}

    def state(self) -> dict[str, Tensor]:
        """All that resuming needs, as whole tensors; empty on every rank but the first."""
        tensors: dict[str, Tensor] = {
            f"parameters/{n}": p for n, p in self.method.named_parameters()
        }
        for group, updater in self.updaters.items():
            with self.ranks.exchanging():
                tensors |= {f"optimizer/{group}/{key}": t for key, t in updater.state().items()}
        # BatchNorm's statistics differ between ranks, and an exact resume needs each rank's own.
        buffers = self.ranks.gather(
            {name: stored_copy(b) for name, b in self.method.named_buffers()}
        )
        if not self.ranks.is_first:
            return {}
        tensors |= {f"buffers/{n}": torch.stack([own[n] for own in buffers]) for n in buffers[0]}
        return {name: stored_copy(tensor) for name, tensor in tensors.items()}

    def close(self) -> None:
        self._replay = None
        for updater in self.updaters.values():
            updater.close()

    def _run_phases(self, step: int, batches: Mapping[str, Batch]) -> dict[str, Tensor]:
        device = self.execution.device.type
        readings: dict[str, Tensor] = {}
        phases = self.method.phases(batches, step)
        while True:
            # The cache would reuse a weight cast under `no_grad`, and so lose its gradient.
            with torch.autocast(device, torch.bfloat16, self.execution.bf16, cache_enabled=False):
                phase = next(phases, None)
            if phase is None:
                return readings
            for name, term in phase.terms.items():
                readings[f"loss/{name}"] = term.loss.detach().float()
            readings |= {f"health/{n}": value.detach().float() for n, value in phase.health.items()}
            for name, gradients in phase_gradients(phase, self.groups, self.ranks).items():
                readings[f"gradient_norm/{name}"] = nn.utils.get_total_norm(gradients)
                with self.ranks.exchanging():
                    self.updaters[name].update(gradients)

    @torch.no_grad()
    def _load_method(self, state: Mapping[str, Tensor]) -> None:
        for name, parameter in self.method.named_parameters():
            parameter.copy_(state[f"parameters/{name}"])
        for name, buffer in self.method.named_buffers():
            by_rank = state[f"buffers/{name}"]
            if len(by_rank) == self.ranks.count:
                buffer.copy_(by_rank[self.ranks.rank])
            else:
                buffer.copy_(by_rank.mean(0) if by_rank.is_floating_point() else by_rank[0])


def seed_step(seed: int, step: int, rank: int) -> None:
    """Make a step's randomness a function of these three, so that no generator needs saving."""
    torch.manual_seed(int(np.random.SeedSequence([seed, step, rank]).generate_state(1)[0]))


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors named `prefix/...`, without the prefix."""
    prefix += "/"
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def stored_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def _compile(method: Method) -> None:
    modules = [module for module in method.modules() if isinstance(module, Compilable)]
    # Several terms run backward through one graph, so no pass may overwrite its activations.
    torch._functorch.config.donated_buffer = False
    # Modules of one class share a function, and each counts as a recompilation of it.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)
    for module in modules:
        module.compile(dynamic=False)
