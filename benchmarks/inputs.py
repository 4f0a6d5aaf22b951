"""What `interfaces` gives to each command. Each input is made when it is first wanted."""

import json
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import unstyle
from benchmarks.plain_stargan import PlainGenerator, PlainMapping
from unstyle.core.analysis.categories import IMAGENET_CATEGORIES
from unstyle.core.generator import Generator
from unstyle.core.model import Model
from unstyle.core.networks.stargan import Shape, Translator
from unstyle.monitoring.journal import read_journal

TINY = {"weights": "random", "image_size": 32, "batch_size": 6, "log_every": 1}
_PHOTOGRAPHS = [(1600, 1200), (2592, 1944), (2448, 3264), (4000, 3000)]  # 2 to 12 megapixels


class Inputs:
    """From `images` as DOMAIN/CLASS/FILE, of which the first domain is the target."""

    def __init__(
        self, images: Path, scratch: Path, count: int, stimuli: Path | None = None
    ) -> None:
        self.images, self.scratch, self.count = images, scratch, count
        if stimuli:
            self.stimuli = stimuli
        self.target = min(images.iterdir()).name
        self.shards, self.run = cache(self._shards), cache(self._run)

    @cached_property
    def few(self) -> Path:
        return self._linked("few", self._sample(56))

    @cached_property
    def one(self) -> Path:
        return min(self.few.glob("*/*/*"))

    @cached_property
    def many(self) -> Path:
        return self._linked("many", self._sample(self.count))

    @cached_property
    def photographs(self) -> Path:
        """Enlarged mosaics with grain, which take about two bits a pixel as a camera's files do."""
        files, random, made = self._sample(self.count // 6), np.random.default_rng(0), []
        tiles = cycle(Image.open(file).resize((454, 454)) for file in files)
        for width, height in _PHOTOGRAPHS:
            mosaic = Image.new("RGB", (width, height))
            for corner in product(range(0, width, 454), range(0, height, 454)):
                mosaic.paste(next(tiles), corner)
            grainy = np.asarray(mosaic) + random.integers(-5, 6, (height, width, 1), np.int16)
            made.append(self.scratch / f"{width}.jpg")
            Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(made[-1], quality=90)
        return self._linked("photographs", files, made)

    @cached_property
    def stimuli(self) -> Path:
        """Any images, under the names of cue-conflict stimuli."""
        cues, files = cycle(product(IMAGENET_CATEGORIES, repeat=2)), cycle(self._sample(self.count))
        for number, (shape, texture), file in zip(range(2 * self.count), cues, files, strict=False):
            _link(self.scratch / "stimuli" / f"{shape}{number}-{texture}1{file.suffix}", file)
        return self.scratch / "stimuli"

    @cached_property
    def classifier(self) -> tuple[Path, Path]:
        """A run at 224 px, and its weights as torch saves them."""
        run, weights = self.run("classifier", image_size=224, steps=1), self.scratch / "resnet.pt"
        torch.save(Model.load(run / "model.safetensors").weights, weights)
        return run, weights

    @cached_property
    def categorizer(self) -> tuple[Path, Path]:
        """That model, answering the stimuli's first category, as unstyle and torch save it."""
        ours, plain = self.scratch / "categorizer.safetensors", self.scratch / "categorizer.pt"
        model = Model.load(self.classifier[0] / "model.safetensors")
        count = len(IMAGENET_CATEGORIES)
        head = {"fc.weight": torch.zeros(count, 512), "fc.bias": torch.eye(count)[0]}
        torch.save(weights := {**model.weights, **head}, plain)
        replace(model, classes=list(IMAGENET_CATEGORIES), weights=weights).save(ours)
        return ours, plain

    @cached_property
    def generator(self) -> tuple[Path, Path]:
        """The paper's networks with random weights, as unstyle and as torch save them."""
        ours, plain = self.scratch / "generator.safetensors", self.scratch / "generator.pt"
        weights = Translator(Shape(256, 64, 3)).state_dict()
        Generator(256, 64, ["a", "b", "c"], "", {}, weights).save(ours)
        networks = torch.nn.ModuleList([PlainGenerator(256, 64), PlainMapping(512, 3)])
        torch.save(networks.state_dict(), plain)
        return ours, plain

    @cached_property
    def runs(self) -> Path:
        """The records of one run, as those of many seeds."""
        for seed in range(self.count // 4):
            self._records(self.scratch / "runs" / str(seed), seed=seed)
        return self.scratch / "runs"

    @cached_property
    def long_runs(self) -> Path:
        """The same as ten seeds of many rates, each of 2,000 steps that are logged every 10."""
        [record] = read_journal(self.classifier[0] / "metrics.jsonl")
        journal = "".join(f"{json.dumps({**record, 'step': n})}\n" for n in range(10, 2001, 10))
        for point, seed in product(range(1, self.count // 4 + 1), range(10)):
            out = self.scratch / "long-runs" / f"{point}-{seed}"
            self._records(out, seed=seed, lr=point / 10**4)
            (out / "metrics.jsonl").write_text(journal)
        return self.scratch / "long-runs"

    def _records(self, out: Path, **changes: float) -> None:
        weights = shutil.ignore_patterns("*.safetensors")
        config = shutil.copytree(self.classifier[0], out, ignore=weights) / "config.yaml"
        for key, value in changes.items():
            config.write_text(
                re.sub(f" {key}: .*", f" {key}: {value}", config.read_text(), count=1)
            )

    def _shards(self, images: Path) -> Path:
        unstyle.pack(images, out := self.scratch / "shards" / images.name)
        return out

    def _run(self, name: str, images: Path | None = None, **settings: Any) -> Path:
        places: Any = {"data": self.shards(images or self.few), "out": self.scratch / name}
        unstyle.train("erm", **places, target=self.target, settings=TINY | settings, progress=False)
        return places["out"]

    def _sample(self, count: int) -> list[Path]:
        """About `count` files, as many from each class of each domain."""
        folders = sorted(self.images.glob("*/*/"))
        each = max(2, round(count / len(folders)))
        return [file for folder in folders for file in sorted(folder.iterdir())[:each]]

    def _linked(self, name: str, files: list[Path], contents: Sequence[Path] = ()) -> Path:
        for file, content in zip(files, cycle(contents or files), strict=False):
            link = self.scratch / name / file.relative_to(self.images)
            _link(link.with_suffix(content.suffix), content)
        return self.scratch / name


def _link(link: Path, content: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(content)
