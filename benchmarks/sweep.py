"""Time a sweep of 16 short trials against 16 `train` commands that have the same cores."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from unstyle.shards.format import Manifest
from unstyle.shards.parallel import usable_cores

LAMBDAS = [number / 100 for number in range(1, 17)]


def commands(at_once: int, data: Path, target: str, settings: dict[str, object], out: Path) -> None:
    """The commands that run at once divide the cores."""

    def train(value: float) -> None:
        words = [f"{key}={own}" for key, own in (settings | {"method.lambda_adv": value}).items()]
        places = ["--data", str(data), "--target", target, "--out", str(out / str(value))]
        _unstyle("train", "sagnet", *places, *words, threads=usable_cores() // at_once)

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(train, LAMBDAS))


def swept(data: Path, target: str, settings: dict[str, object], out: Path) -> None:
    file = out.with_suffix(".yaml")
    what = {"data": str(data), "methods": ["sagnet"], "targets": [target], "settings": settings}
    file.write_text(json.dumps(what | {"search": {"method.lambda_adv": LAMBDAS}}))
    _unstyle("sweep", str(file), "--out", str(out))


def _unstyle(*words: str, threads: int | None = None) -> None:
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    command = [sys.executable, "-m", "unstyle", *words]
    subprocess.run(command, env=environment, check=True, capture_output=True)


def _figures(out: Path, began: float, at_once: int) -> dict[str, float]:
    """A run lasts from the writing of its config to that of its result."""
    results = list(out.rglob("result.json"))
    starts = sorted(path.with_name("config.yaml").stat().st_mtime for path in results)
    ends = sorted(path.stat().st_mtime for path in results)
    lengths = [p.stat().st_mtime - p.with_name("config.yaml").stat().st_mtime for p in results]
    # Each later run takes over the core of one that has ended.
    gaps = [start - end for start, end in zip(starts[at_once:], ends, strict=False)]
    return {
        "seconds": time.time() - began,
        "until_the_first_run": starts[0] - began,
        "median_run": median(lengths),
        "median_between_runs": median(gaps or [0]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="shards")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=24)
    settings = vars(parser.parse_args())
    data = settings.pop("data").absolute()
    target = list(Manifest.read(data).domains)[-1]
    cores, report = usable_cores(), {}
    ways: list[tuple[str, Callable[..., None], int]] = [
        ("in_turn", partial(commands, 1), 1),
        ("side_by_side", partial(commands, cores), cores),
        ("swept", swept, cores),
    ]
    for name, way, at_once in ways:
        with tempfile.TemporaryDirectory() as scratch:
            began = time.time()
            way(data, target, settings, Path(scratch, "runs"))
            report[name] = _figures(Path(scratch, "runs"), began, at_once)
    print(json.dumps({"cores": cores, **settings, **report}, indent=1))


if __name__ == "__main__":
    main()
