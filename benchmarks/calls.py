"""unstyle's side of the comparisons that are no single command or public function."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.soak import gauged
from unstyle.launch.image_files import tuned
from unstyle.launch.settings import Settings
from unstyle.shards.cropper import Cropper
from unstyle.shards.dataset import ShardSet
from unstyle.shards.decoders import open_decoder
from unstyle.shards.loader import Loader, Supply
from unstyle.shards.order import Pool


def load(shards: Path, count: int) -> None:
    """Training batches of every domain but the first, with no cache."""
    data, settings = ShardSet(shards), Settings()
    pools = [Pool(data.rows(name)) for name in sorted(data.manifest.domains)[1:]]
    supplies = {"source": Supply(pools, settings.batch_size, np.arange(len(data.manifest.classes)))}
    cropper = Cropper(open_decoder("auto", tuned("cpu")))
    with closing(Loader(data, cropper, settings.preprocessing)) as loader:
        for _ in loader.training_batches(supplies, settings.augment, 0, range(1, count + 1)):
            pass


def save(shards: Path, target: str, settings: dict[str, Any], until_on_disk: bool) -> float:
    """The seconds for which a checkpoint holds up training, or that it takes in all."""
    [gauges] = gauged(shards, target, settings | {"steps": 40, "checkpoint_every": 10}, [30])
    return median(gauges.saves if until_on_disk else gauges.pauses)


def into_new_folder(function: Callable[..., object], *arguments: object, **options: object) -> None:
    with TemporaryDirectory() as scratch:
        function(*arguments, **options, out=f"{scratch}/out")
