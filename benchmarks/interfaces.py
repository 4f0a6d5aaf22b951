"""Time each command and Python function on small and large inputs, beside a plain script.

A command is timed whole, on the CPU. A function is timed once its imports are done.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import unstyle
from benchmarks import alternatives, calls
from benchmarks.inputs import TINY, Inputs
from benchmarks.step import stand_in
from benchmarks.timing import Times, time_call, time_command
from unstyle.core.analysis.categories import IMAGENET_CATEGORIES
from unstyle.launch.run_folder import RunFolder
from unstyle.shards.parallel import usable_cores

Comparisons = Iterator[tuple[str, Times, Times | None]]  # a name, unstyle's and the script's

_BACKBONES = ("resnet18", "resnet50")


def _start(inputs: Inputs) -> Comparisons:
    yield "--help", _ours("--help"), None
    for name, mistake in {"wrong value": {"steps": -1}, "wrong key": {"stepz": 1}}.items():
        yield name, _ours(*_training(inputs, inputs.few, "mistake", mistake), status=2), None


def _inspect(inputs: Inputs) -> Comparisons:
    for name, images in {"few": inputs.few, "all": inputs.images}.items():
        shards = inputs.shards(images)
        yield name, _ours("inspect", shards), _plain("inspect", images)
    yield "all, in Python", _call(unstyle.inspect, shards), _call(alternatives.inspect, images)


def _train(inputs: Inputs) -> Comparisons:
    """Up to the end of the first step."""
    for images, size, batch in ((inputs.few, 32, 6), (inputs.images, 224, 96)):
        settings = TINY | {"image_size": size, "batch_size": batch}
        yield (
            f"{batch} images of {size} px",
            _ours(*_training(inputs, images, f"first-{size}", settings), until="Step"),
            _plain("train", images, "resnet18", size, batch, until="Step"),
        )


def _checkpoints(inputs: Inputs) -> Comparisons:
    """Resuming is timed up to the end of the next step."""
    for backbone in _BACKBONES:
        settings, file = TINY | {"backbone": backbone}, inputs.scratch / "checkpoint.pt"
        plain = _call(alternatives.save, inputs.few, backbone, file)
        for name, until_on_disk in {"the pause": False, "until on the disk": True}.items():
            shards = inputs.shards(inputs.few)
            ours = _call(calls.save, shards, inputs.target, settings, until_on_disk)
            yield f"save {backbone}, {name}", ours, plain
        settings |= {"steps": 2, "checkpoint_every": 1}
        run = inputs.run(backbone, **settings)
        (run / "result.json").unlink()
        max((run / "checkpoints").iterdir()).unlink()
        yield (
            f"resume {backbone}",
            _ours(*_training(inputs, inputs.few, backbone, settings), until="Step"),
            _plain("train", inputs.few, backbone, 32, 6, file, until="Step"),
        )
        shutil.rmtree(run)


def _loader(inputs: Inputs) -> Comparisons:
    def timed(load: Callable[[Path, int], None], few: Path, many: Path, count: int) -> Times:
        return time_call(partial(load, many, count), warm_up=partial(load, few, 1))

    for name, count in (("images", inputs.count // 32), ("photographs", inputs.count // 160)):
        images, count = getattr(inputs, name), max(1, count)
        yield (
            f"{count} batches of {name}",
            timed(calls.load, inputs.shards(inputs.few), inputs.shards(images), count),
            timed(alternatives.load, inputs.few, images, count),
        )


def _evaluate(inputs: Inputs) -> Comparisons:
    run, weights = inputs.classifier
    few, target = inputs.shards(inputs.few), inputs.few / inputs.target
    ours = _ours("evaluate", run, "--data", few, "--domains", inputs.target)
    yield _counted(target), ours, _plain("evaluate", weights, target)
    ours = _call(unstyle.evaluate, run, data=few, domains=[inputs.target])
    yield f"{_counted(target)}, in Python", ours, _call(alternatives.evaluate, weights, target)
    for images in (inputs.many, inputs.photographs):
        ours = _ours("evaluate", run, "--data", inputs.shards(images))
        yield _counted(images), ours, _plain("evaluate", weights, *images.iterdir())


def _predict(inputs: Inputs) -> Comparisons:
    run, weights = inputs.classifier
    for images in (inputs.one, inputs.many, inputs.photographs):
        yield _counted(images), _ours("predict", run, images), _plain("predict", weights, images)
    for images in (inputs.one, inputs.few):
        ours = _call(unstyle.predict, run, images)
        yield f"{_counted(images)}, in Python", ours, _call(alternatives.predict, weights, images)


def _translate(inputs: Inputs) -> Comparisons:
    generator, weights = inputs.generator
    for images in (inputs.one, inputs.few / inputs.target):
        out = Path(tempfile.mkdtemp(dir=inputs.scratch))
        ours = _ours("translate", generator, images, "--to", "a", "--out", out)
        yield _counted(images), ours, _plain("translate", weights, images, out / "plain")
    yield (
        "1 image, in Python",
        _call(calls.into_new_folder, unstyle.translate, generator, inputs.one, to=["a"]),
        _call(calls.into_new_folder, alternatives.translate, weights, inputs.one),
    )


def _export(inputs: Inputs) -> Comparisons:
    run, weights = inputs.classifier
    for kind in ("onnx", "safetensors"):
        file = inputs.scratch / f"exported.{kind}"
        yield kind, _ours("export", run, file), _plain("export", weights, file)
    ours = _call(unstyle.export, run, file)
    yield f"{kind}, in Python", ours, _call(alternatives.export, weights, str(file))


def _report(inputs: Inputs) -> Comparisons:
    table = inputs.scratch / "table.csv"
    for runs in (inputs.classifier[0], inputs.runs, inputs.long_runs):
        name = f"{len(list(runs.iterdir()))} runs" if runs != inputs.classifier[0] else "1 run"
        ours = _ours("report", runs, "--out", inputs.scratch / "page")
        yield name, ours, _plain("tabulate", runs, table)
        yield f"{name}, beside the scores alone", ours, _plain("report", runs)
    ours = _call(calls.into_new_folder, unstyle.report, runs)
    yield f"{name}, in Python", ours, _call(alternatives.tabulate, runs, table)


def _shape_bias(inputs: Inputs) -> Comparisons:
    (model, weights), classes = inputs.categorizer, ",".join(IMAGENET_CATEGORIES)
    ours = _ours("analyze", model, "--stimuli", inputs.stimuli, "--out", inputs.scratch / "page")
    yield _counted(inputs.stimuli), ours, _plain("analyze", "", 0, inputs.stimuli, classes, weights)


def _a_distance(inputs: Inputs) -> Comparisons:
    """The script draws as many images as a run holds out. Its time is the same for any weights."""

    def trained(images: Path, fraction: float) -> tuple[Path, list[str]]:
        settings = {"image_size": 224, "steps": 1, "validation.fraction": fraction}
        run = inputs.run(f"held-out-{images.name}", images, **settings)
        counts = {
            key: own["images"] for key, own in RunFolder(run).read_result()["domains"].items()
        }
        return run, [str(images), str(min(counts.pop(inputs.target), sum(counts.values())))]

    weights, out = inputs.classifier[1], ("--out", inputs.scratch / "page")
    run, sides = trained(inputs.few, 0.4)
    classes = ",".join(RunFolder(run).read_result()["classes"])
    words = *sides, "", classes, weights
    yield f"{words[1]} a side", _ours("analyze", run, *out), _plain("analyze", *words)
    ours = _call(calls.into_new_folder, unstyle.analyze, run)
    yield f"{words[1]} a side, in Python", ours, _call(alternatives.analyze, *words)

    run, sides = trained(inputs.many, 0.3)
    twin = shutil.copytree(run, inputs.scratch / "twin")
    words = *sides, str(inputs.stimuli), classes, weights
    yield (
        f"2 runs, {words[1]} a side, also to the stimuli",
        _ours("analyze", run, twin, "--stimuli", inputs.stimuli, *out),
        _plain("analyze", *words, weights),
    )


PARTS: dict[str, Callable[[Inputs], Comparisons]] = {
    part.__name__.removeprefix("_"): part
    for part in (
        *(_start, _inspect, _train, _checkpoints, _loader),
        *(_evaluate, _predict, _translate, _export, _report, _shape_bias, _a_distance),
    )
}


def _ours(*words: object, **options: Any) -> Times:
    return time_command(["unstyle", *words], **options)


def _plain(*words: object, **options: Any) -> Times:
    return time_command([alternatives.__name__, *words], **options)


def _call(function: Callable[..., object], *arguments: object, **options: object) -> Times:
    return time_call(partial(function, *arguments, **options))


def _training(inputs: Inputs, images: Path, out: str, settings: dict[str, Any]) -> list[object]:
    places = "--data", inputs.shards(images), "--out", inputs.scratch / out
    assignments = (f"{key}={value}" for key, value in settings.items())
    return ["train", "erm", *places, "--target", inputs.target, *assignments]


def _counted(images: Path) -> str:
    kind = "photographs" if images.name == "photographs" else "images"
    return f"{len(list(images.rglob('*.*')))} {kind}" if images.is_dir() else "1 image"


def measure(inputs: Inputs, parts: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A ratio above 1 says that unstyle is the faster."""
    results: dict[str, dict[str, Any]] = {part: {} for part in parts}
    for part in parts:
        for name, ours, plain in PARTS[part](inputs):
            ratio = plain and {key: plain[key] / ours[key] for key in ours}
            results[part][name] = row = {
                side: {key: round(value, 3) for key, value in times.items()}
                for side, times in {"unstyle": ours, "plain": plain, "ratio": ratio}.items()
                if times
            }
            print(f"{part}, {name}: {row}", file=sys.stderr)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="DOMAIN/CLASS/FILE; by default, synthetic")
    parser.add_argument("--stimuli", type=Path, help="cue-conflict images; by default, stand-ins")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--count", type=int, default=640, help="the images in a large input")
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the scripts use none
    with tempfile.TemporaryDirectory() as scratch:
        images = (options.images or stand_in(Path(scratch, "images"))).absolute()
        stimuli = options.stimuli and options.stimuli.absolute()
        results = measure(Inputs(images, Path(scratch), options.count, stimuli), options.parts)
    print(json.dumps({"cores": usable_cores(), "results": results}, indent=1))


if __name__ == "__main__":
    main()
