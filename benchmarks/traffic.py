"""Measure what a rank sends in a step, and the optimizer state that it holds, under ZeRO-2.

The full-size networks are stepped with made-up gradients, in the order of a real step's phases.
The bytes are those of the loopback interface, so nothing else may be using it.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import psutil
import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import spawn

from unstyle.core.engine import Engine, Execution
from unstyle.core.method import Batch, Method, Task
from unstyle.core.methods import find_method
from unstyle.core.options import OptimizerOptions
from unstyle.core.ranks import Ranks

_STEPS = 2


def _method(name: str, image_size: int) -> Method:
    adam = OptimizerOptions("adam", momentum=0.0)
    optimizer = adam if name == "cstargan" else OptimizerOptions()
    kind = find_method(name)
    return kind(Task(7, "resnet18", None, 0.5, optimizer, 3, image_size), kind.Settings())


def _updates_of_a_step(name: str) -> list[str]:
    method, zeros = _method(name, 16), torch.zeros(2, dtype=torch.int64)
    batches = dict.fromkeys(method.streams, Batch(torch.randn(2, 3, 16, 16), zeros, zeros))
    return [group for phase in method.phases(batches, 1) for group in phase.groups]


def _measure(rank: int, count: int, name: str, scratch: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (scratch / "store").as_uri(), rank=rank, world_size=count)
    ranks, updates = Ranks(), _updates_of_a_step(name)
    engine = Engine(_method(name, 256), Execution(torch.device("cpu"), 2), ranks, steps=1, seed=0)

    def sent_so_far() -> int:
        ranks.any(False)
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    before = sent_so_far()
    ranks.any(False)
    for group in _STEPS * updates:
        updater = engine.updaters[group]
        updater.set_rate(1e-4)
        updater.update([torch.ones_like(own) for own in updater.parameters])
    sent = (sent_so_far() - before) / _STEPS / count
    optimizers = [updater.optimizer for updater in engine.updaters.values()]
    moments = [t for own in optimizers for state in own.state.values() for t in state.values()]
    weights = [own for group in engine.groups.values() for own in group.parameters]
    figures = {
        "weights_mb": sum(own.nbytes for own in weights) / 1e6,
        "sent_mb": sent / 1e6,
        "optimizer_mb": sum(own.nbytes for own in moments) / 1e6,
        "updates": len(updates),
    }
    if ranks.is_first:
        print(json.dumps({"method": name, "ranks": count, **figures}), flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["sagnet", "cstargan"])
    parser.add_argument("--ranks", nargs="+", type=int, default=[1, 2, 4])
    arguments = parser.parse_args()
    for name in arguments.methods:
        for count in arguments.ranks:
            with tempfile.TemporaryDirectory() as scratch:
                spawn(_measure, (count, name, Path(scratch)), nprocs=count)


if __name__ == "__main__":
    main()
