"""The ways of training that are timed. Each timing is a process of its own: see `main`."""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice, repeat
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks import baseline
from benchmarks.baseline import Improvements
from benchmarks.generator_baselines import PlainDIR, gan_batches
from benchmarks.plain_stargan import PlainStarGAN
from unstyle.core.devices import choose_device, tune_process
from unstyle.core.generator import Generator
from unstyle.core.methods import find_method
from unstyle.core.networks.stargan import Shape, Translator
from unstyle.core.ranks import Ranks
from unstyle.launch.assembly import Assembly
from unstyle.launch.banking import fill_bank
from unstyle.launch.job import Job
from unstyle.launch.protocols import default_protocol, protocol_settings
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.settings import Settings
from unstyle.shards.format import Manifest

# A baseline with some improvements, or unstyle with some settings changed. `without`
# names modules of unstyle.core.networks whose CPU rewrites are switched off.
CONTENDERS: dict[str, Improvements | dict[str, Any]] = {
    "baseline": Improvements(),
    "+restricted": Improvements(restricted_backward=True),
    "+channels-last": Improvements(restricted_backward=True, channels_last=True),
    "+tuned-process": Improvements(
        restricted_backward=True, channels_last=True, tuned_process=True
    ),
    "+unstyle-pipeline": {"precision": "fp32", "without": ["winograd", "stages"]},
    "+winograd": {"precision": "fp32", "without": ["stages"]},
    "unstyle-fp32": {"precision": "fp32"},
    "unstyle": {},
    "unstyle-compiled": {"compile": True},
    "unstyle-replay": {"replay": True},
    "unstyle-zero2": {"zero_stage": 2},
    "unstyle-no-dali": {"decoder": "torchvision"},
    "unstyle-no-cache": {"cache_gb": 0},
    "unstyle-bank": {"method.bank": 1},
}


def applies(method: str, contender: str) -> bool:
    if contender == "unstyle-bank":
        return method == "dir"
    return method in ("erm", "sagnet") or not contender.startswith("+")


@dataclass(frozen=True)
class Trial:
    method: str
    contender: str
    images: str
    shards: str
    image_size: int
    batch_size: int
    warm_up: int
    steps: int
    generator_size: int = 256
    generator_width: int = 64


Training = tuple[Iterator[Any], Callable[[Any], object]]  # the batches, and a step on one


def measure(trial: Trial) -> dict[str, float]:
    device = choose_device("auto")
    contender = CONTENDERS[trial.contender]
    is_baseline = isinstance(contender, Improvements)
    batches, step = (_baseline if is_baseline else _unstyle)(trial, contender, device)

    def seconds(some: Iterator[Any]) -> float:
        started = time.perf_counter()
        for batch in some:
            step(batch)
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started

    figures = {"warm_up_seconds": seconds(islice(batches, trial.warm_up))}
    loaded = seconds(islice(batches, trial.steps))
    figures["images_per_second"] = trial.steps * trial.batch_size / loaded
    if trial.contender == "unstyle":
        # Waiting cannot be timed directly while a GPU runs behind, so compare with no loading.
        figures["loading_share"] = 1 - seconds(repeat(next(batches), trial.steps)) / loaded
    # The decoded cache is counted against unstyle; the baseline's workers are not counted.
    figures["peak_host_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info()  # torch's own count would leave out DALI's pool
        figures["peak_gpu_mb"] = (total - free) / 2**20
    return figures


def _baseline(trial: Trial, improvements: Any, device: torch.device) -> Training:
    if improvements.tuned_process:
        tune_process(device)
    manifest = Manifest.read(Path(trial.shards))
    folders = [Path(trial.images, name) for name in list(manifest.domains)[:-1]]
    loading = folders, trial.image_size, trial.batch_size, device
    counts = len(folders), len(manifest.classes)
    if trial.method in ("cstargan", "dir"):
        torch.backends.cudnn.benchmark = True  # as StarGAN v2's own script has it
    if trial.method == "cstargan":
        gan = PlainStarGAN(trial.image_size, trial.generator_width, *counts).to(device)
        return gan_batches(*loading), gan.step
    if trial.method == "dir":
        trainer = PlainDIR(trial.generator_size, trial.generator_width, *counts, device)
        return baseline.batches(*loading), trainer.step
    sagnet = baseline.Trainer(trial.method == "sagnet", counts[1], device, improvements)
    return baseline.batches(*loading), sagnet.step


def _unstyle(trial: Trial, changes: Any, _: torch.device) -> Training:
    changes = dict(changes)
    for module in changes.pop("without", []):
        name = f"unstyle.core.networks.{module}.runs_eagerly_in_cpu_float32"
        patch(name, lambda _: False).start()
    shards = Path(trial.shards)
    *sources, target = Manifest.read(shards).domains
    given = protocol_settings(default_protocol(trial.method), trial.method, len(sources))
    given |= {"weights": "random"}  # as the baselines have
    given |= {"image_size": trial.image_size, "batch_size": trial.batch_size} | changes
    own = {"width": trial.generator_width} if trial.method == "cstargan" else {}
    settings = _overlaid(Settings(method=find_method(trial.method).Settings(**own)), given)
    job = Job(trial.method, settings, shards, sources, target, RunFolder(shards))
    if trial.method == "dir":
        job = replace(job, generator=_untrained_generator(trial, sources))
        if settings.method.bank:
            job = replace(job, bank=shards.parent / "bank")
    parts = Assembly(job, Ranks())
    if job.bank:
        fill_bank(parts, stop=lambda: False)  # once for all rounds, and not timed
    numbers = count(1)
    return parts.batches(), lambda batch: parts.engine.step(batch, next(numbers))


def _overlaid(settings: Any, given: dict[str, Any]) -> Any:
    """Apply dotted keys unchecked, since a bare machine may lack pydantic."""
    for key, value in given.items():
        name, _, rest = key.partition(".")
        new = _overlaid(getattr(settings, name), {rest: value}) if rest else value
        settings = replace(settings, **{name: new})
    return settings


def _untrained_generator(trial: Trial, sources: list[str]) -> RunFolder:
    size, width = trial.generator_size, trial.generator_width
    weights = Translator(Shape(size, width, len(sources))).state_dict()
    run = RunFolder(Path(trial.shards).parent)
    Generator(size, width, sources, "", {}, weights).save(run.model)
    return run


def main() -> None:
    """Time one trial, given as JSON. The allocator's tuning and peak memory belong to a process."""
    print(json.dumps(measure(Trial(**json.loads(sys.argv[1])))))


if __name__ == "__main__":
    main()
