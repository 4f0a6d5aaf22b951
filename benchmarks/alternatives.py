"""What a competent user would write in place of each command: `NAME ARGUMENT...` runs one.

It imports nothing of unstyle, and each function imports only what a script of its own would.
"""

import json
import os
import re
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from random import Random
from statistics import fmean, median
from typing import Any

Place = str | Path

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def inspect(images: Place) -> None:
    folders = (Path(folder).parts[-2:] for folder, _, names in os.walk(images) for _ in names)
    print(Counter(folders))


def load(images: Place, count: int) -> None:
    for _ in _training_batches(images, 224, 96, count):
        pass


def train(images: Place, backbone: str, size: str, batch: str, checkpoint: str = "") -> Any:
    """One step, which follows a checkpoint if there is one."""
    import torch
    from torchvision import models

    network = models.get_model(backbone, num_classes=_classes(images))
    optimizer = torch.optim.SGD(network.parameters(), 0.004, momentum=0.9, weight_decay=1e-4)
    if checkpoint:
        for part, state in zip((network, optimizer), torch.load(checkpoint), strict=True):
            part.load_state_dict(state)
    for inputs, labels in _training_batches(images, int(size), int(batch), 1):
        loss = torch.nn.functional.cross_entropy(network(inputs), labels)
        loss.backward()
        optimizer.step()
        print(f"Step done: {loss.item()}", file=sys.stderr, flush=True)
    return network, optimizer


def save(images: Place, backbone: str, checkpoint: str) -> float:
    """The seconds that saving takes."""
    import torch

    parts, seconds = train(images, backbone, "32", "6"), []
    for _ in range(3):
        began = time.perf_counter()
        torch.save([part.state_dict() for part in parts], checkpoint)
        seconds.append(time.perf_counter() - began)
    return median(seconds)


def evaluate(weights: Place, *domains: str) -> None:
    import torch
    from torchvision.datasets import ImageFolder

    network, hits = _trained(weights), []
    images = torch.utils.data.ConcatDataset[Any]([ImageFolder(own, _view()) for own in domains])
    with torch.inference_mode():
        for inputs, labels in _batches(images, 64):
            hits += (network(inputs).argmax(1) == labels).tolist()
    ends = images.cumulative_sizes
    print([fmean(hits[start:end]) for start, end in zip([0, *ends], ends, strict=False)])


def predict(weights: Place, place: Place) -> None:
    import torch

    network, files = _trained(weights), _Files(_paths(place), _view())
    with torch.inference_mode():
        for inputs, names in _batches(files, 64):
            chances, labels = network(inputs).softmax(1).max(1)
            for line in zip(names, labels.tolist(), chances.tolist(), strict=True):
                print(*line, sep="\t")


def translate(weights: Place, place: Place, out: str) -> None:
    """Into the first of three domains, with the paper's generator."""
    import torch
    from torchvision import transforms as T
    from torchvision.utils import save_image

    from benchmarks.plain_stargan import PlainGenerator, PlainMapping

    generator, mapping = PlainGenerator(256, 64).eval(), PlainMapping(512, 3).eval()
    torch.nn.ModuleList([generator, mapping]).load_state_dict(torch.load(weights))
    view = T.Compose([T.Resize((256, 256)), T.ToTensor(), T.Normalize(0.5, 0.5)])
    Path(out).mkdir()
    with torch.inference_mode():
        for inputs, names in _batches(_Files(_paths(place), view), 8):
            styles = mapping(torch.randn(len(inputs), 16), torch.zeros(len(inputs)).long())
            for name, fake in zip(names, generator(inputs, styles), strict=True):
                save_image(fake / 2 + 0.5, Path(out, f"{Path(name).stem}.png"))


def export(weights: Place, file: str) -> None:
    import torch

    if file.endswith(".onnx"):
        shapes = ({0: torch.export.Dim("batch")},)
        example = (torch.zeros(2, 3, 224, 224),)
        torch.onnx.export(_trained(weights), example, file, dynamic_shapes=shapes, verbose=False)
    else:
        from safetensors.torch import save_file

        save_file(torch.load(weights), file)


def report(runs: Place) -> None:
    """The table alone, where unstyle also draws a page."""
    cells = defaultdict(list)
    for path in Path(runs).rglob("result.json"):
        result = json.loads(path.read_text())
        cells[result["method"], result["target"]].append(result["target_accuracy"])
    print({cell: fmean(scores) for cell, scores in cells.items()})


def tabulate(runs: Place, file: Place) -> None:
    """A line for each run, from the three files that unstyle reads."""
    import csv

    import yaml

    with Path(file).open("w") as out:
        for path in Path(runs).rglob("config.yaml"):
            config = yaml.load(path.read_bytes(), yaml.CSafeLoader)
            result = json.loads(path.with_name("result.json").read_bytes())
            journal = map(json.loads, path.with_name("metrics.jsonl").read_text().splitlines())
            speed = fmean(record["images_per_second"] for record in journal)
            what = config["method"], config["target"], config["settings"]["seed"]
            csv.writer(out).writerow([*what, result["target_accuracy"], speed])


def analyze(images: str, count: str, stimuli: str, classes: str, *weights: str) -> list[Any]:
    """Each model's shape bias, and its errors in telling `count` source images from the others.

    The first domain is the target. `images` or `stimuli` may be empty.
    """
    import torch

    names, networks, draw = classes.split(","), list(map(_trained, weights)), Random(0).sample
    heads = [network.fc for network in networks]
    for network in networks:
        network.fc = torch.nn.Identity()
    shown = _paths(stimuli) if stimuli else []
    cues = {path: re.findall("[a-z]+", path.stem) for path in shown}
    conflicts = [path for path, own in cues.items() if len({*own} & {*names}) == 2]
    sides = []
    if images:
        target, *sources = map(_paths, sorted(Path(images).iterdir()))
        sides = [draw(own, int(count)) for own in ([*chain(*sources)], target, shown) if own]
    rows = {path: row for row, path in enumerate(dict.fromkeys(chain(conflicts, *sides)))}
    found = []
    with torch.inference_mode():
        batches = _batches(_Files(list(rows), _view()), 64)
        outputs = [[network(inputs) for network in networks] for inputs, _ in batches]
        for head, *parts in zip(heads, *outputs, strict=True):
            features = torch.cat(parts)
            answers = zip(conflicts, head(features).argmax(1).tolist(), strict=False)
            won = [cues[path].index(names[n]) for path, n in answers if names[n] in cues[path]]
            pairs = (features[[rows[path] for path in sides[0] + own]] for own in sides[1:])
            found.append([100 - 100 * fmean(won) if won else None, *map(_svm_error, pairs)])
    print(found)
    return found


def _svm_error(halves: Any) -> float:
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC

    svm = make_pipeline(StandardScaler(), LinearSVC(C=1 / halves.shape[1], dual=False))
    sides = [2 * row >= len(halves) for row in range(len(halves))]
    return 1 - cross_val_score(svm, halves.numpy(), sides, cv=5).mean()


def _paths(place: Place) -> list[Path]:
    return sorted(Path(place).rglob("*.*")) if Path(place).is_dir() else [Path(place)]


class _Files:
    def __init__(self, paths: list[Path], view: Any) -> None:
        self.paths, self.view = paths, view

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> tuple[Any, str]:
        from PIL import Image

        return self.view(Image.open(self.paths[number]).convert("RGB")), str(self.paths[number])


def _batches(images: Any, size: int, **options: Any) -> Iterable[Any]:
    """A worker for each core, unless there is only one batch for them to share."""
    from torch.utils.data import DataLoader

    count = len(options.get("sampler", images))
    workers = len(os.sched_getaffinity(0)) if count > size else 0
    start = "fork" if workers else None  # Python's own default would import torch again in each
    return DataLoader(images, size, num_workers=workers, multiprocessing_context=start, **options)


def _training_batches(images: Place, size: int, batch: int, count: int) -> Iterable[Any]:
    from torch.utils.data import ConcatDataset, RandomSampler
    from torchvision.datasets import ImageFolder

    from benchmarks.baseline import augmentation

    sources = [ImageFolder(own, augmentation(size)) for own in sorted(Path(images).iterdir())[1:]]
    pooled = ConcatDataset[Any](sources)
    return _batches(pooled, batch, sampler=RandomSampler(pooled, num_samples=batch * count))


def _classes(images: Place) -> int:
    return len(list(min(Path(images).iterdir()).iterdir()))


def _trained(weights: Place) -> Any:
    import torch
    from torchvision import models

    state = torch.load(weights)
    network = models.resnet18(num_classes=len(state["fc.bias"]))
    network.load_state_dict(state)
    return network.eval()


def _view() -> Any:
    from torchvision import transforms as T

    return T.Compose([T.Resize(256), T.CenterCrop(224), T.ToTensor(), T.Normalize(_MEAN, _STD)])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
