"""Train for many tiny steps, and show by thirds whether memory, open files or step time grow."""

import argparse
import json
import tempfile
import time
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import unstyle
from unstyle.core.events import Observer, StepTimes
from unstyle.core.ranks import Ranks
from unstyle.launch.request import plan_job
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.stages import carry_out
from unstyle.launch.worker import work
from unstyle.launch.workspace import Workspace
from unstyle.shards.dataset import ShardSet
from unstyle.shards.synthetic import draw_shapes

# timm's smallest ResNet. With no cache, every step reads and decodes.
SETTINGS = {"backbone": "test_resnet", "weights": "random", "image_size": 16, "batch_size": 6}
SETTINGS |= {"cache_gb": 0, "validate_every": 500}


class Gauges(Observer):
    def __init__(self) -> None:
        self.steps = array("d")  # three numbers each, so that the readings do not count as a leak
        self.began, self.first_step = time.perf_counter(), 0.0
        self.pauses: list[float] = []  # of training, for each checkpoint
        self.saves: list[float] = []  # until each is on the disk
        self._stepped = 0.0
        self._process = psutil.Process()

    def stepped(self, step: int, times: StepTimes) -> None:
        self.first_step = self.first_step or time.perf_counter() - self.began
        memory, files = self._process.memory_info().rss, self._process.num_fds()
        self.steps.extend([sum(times) * 1e3, memory / 1e6, files])
        self._stepped = time.perf_counter()

    def saving(self) -> None:
        self.pauses.append(time.perf_counter() - self._stepped)

    def saved(self, seconds: float) -> None:
        self.saves.append(seconds)


def gauged(
    shards: Path, target: str, settings: dict[str, Any], pauses: Sequence[int | None] = (None,)
) -> list[Gauges]:
    """Train ERM as `train` does, with its journal, exporter and checkpoints, up to each pause."""

    def sitting(out: Path, pause: int | None) -> Gauges:
        gauges, data = Gauges(), ShardSet(shards)
        job = plan_job("erm", data, target, RunFolder(out), settings=settings)
        job = replace(job, pause_at=pause)
        kept = Workspace(data)
        carry_out(
            job, data, lambda job: work(job, job.seat, Ranks(), lambda: False, [gauges], kept)
        )
        return gauges

    with tempfile.TemporaryDirectory() as out:
        return [sitting(Path(out), pause) for pause in pauses]


def soak(steps: int) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as scratch:
        draw_shapes(images := Path(scratch, "images"), each=10)
        unstyle.pack(images, shards := Path(scratch, "shards"))
        [gauges] = gauged(shards, "striped", SETTINGS | {"steps": steps})
    readings = np.reshape(gauges.steps, (-1, 3))
    medians = [np.median(third, 0).round(2) for third in np.array_split(readings, 3)]
    return dict(zip(["step_ms", "memory_mb", "files"], np.transpose(medians).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    steps = parser.parse_args().steps
    print(json.dumps({"steps": steps, "medians": soak(steps)}, indent=1))


if __name__ == "__main__":
    main()
