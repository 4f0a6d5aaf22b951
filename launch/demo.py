"""`demo`: the whole pipeline on synthetic shapes, with no download and no GPU."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from unstyle.core.places import local_path
from unstyle.launch.report import report
from unstyle.launch.train import train
from unstyle.shards.format import MANIFEST
from unstyle.shards.pack import pack
from unstyle.shards.synthetic import draw_shapes

log = logging.getLogger(__name__)

_TARGET = "striped"
_IMAGES_OF_EACH_KIND = 150
_SETTINGS = {
    "weights": "random",
    "image_size": 32,
    "batch_size": 48,
    "steps": 200,
    "augment.min_crop_area": 0.7,
}


def demo(out: str | Path = "runs/demo") -> dict[str, dict[str, Any]]:
    """Draw shapes in four styles, pack them, and train ERM and SagNet on three of the styles.

    Returns each method's result. The runs are in `out/erm` and `out/sagnet`, and their report
    in `out/report`.
    """
    folder = local_path(out)
    shards = folder / "shards"
    if not (shards / MANIFEST).exists():
        log.info("Drawing and packing a synthetic data set: four shapes in four styles")
        with tempfile.TemporaryDirectory() as images:
            draw_shapes(Path(images), _IMAGES_OF_EACH_KIND)
            pack(images, shards)
    results = {
        method: train(method, data=shards, target=_TARGET, out=folder / method, settings=_SETTINGS)
        for method in ("erm", "sagnet")
    }
    report(folder)
    return results
