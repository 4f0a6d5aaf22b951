"""Using a finished run: `evaluate`, `predict` and `export`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import nn

from unstyle.core.devices import choose_device, tune_process
from unstyle.core.errors import InputError
from unstyle.core.evaluation import Score
from unstyle.core.model import Model
from unstyle.core.onnx_export import write_onnx
from unstyle.core.ranks import Ranks
from unstyle.launch.run_config import read_config
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.scoring import score_domains, unlearned_classes
from unstyle.shards.augmentation import centre_boxes
from unstyle.shards.colour import to_network_input
from unstyle.shards.cropper import Cropper
from unstyle.shards.dataset import ShardSet
from unstyle.shards.decoders import Decoder, open_decoder
from unstyle.shards.images import Encoded, standardize_all
from unstyle.shards.loader import SCORING_BATCH, Loader
from unstyle.shards.sources.folders import find_images
from unstyle.shards.splits import SplitOptions, scored_rows, source_rows

Device = Literal["auto", "cpu", "cuda"]


class DomainScore(Score):
    """`role` is `validation` for a source's held-out images and `unseen` for other domains.

    It is `seen` for a source's name in another data set, which may hold its training images.
    """

    role: Literal["validation", "unseen", "seen"]


@dataclass(frozen=True)
class Prediction:
    """An image's likeliest class and each class's probability, or why it could not be read."""

    path: Path
    label: str | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    error: str | None = None


def evaluate(
    run: str | Path,
    *,
    data: str | Path,
    domains: Sequence[str] | None = None,
    device: Device = "auto",
) -> dict[str, DomainScore]:
    """Score a finished run's model on `domains` of packed `data`, by default on all of them."""
    model = _load_model(Path(run))
    if Path(run).is_file():
        raise InputError(f"{run} does not say which images trained it; give its run folder")
    config = read_config(RunFolder(Path(run)))
    shards = ShardSet(Path(data))
    is_own_data = shards.manifest.fingerprint == config["data"]["fingerprint"]
    split = SplitOptions(**config["settings"]["validation"])

    rows, roles = {}, dict[str, Literal["validation", "unseen", "seen"]]()
    for name in domains or shards.manifest.domains:
        if is_own_data and name in config["sources"]:
            rows[name], roles[name] = source_rows(shards, name, split)[1], "validation"
        else:
            rows[name] = scored_rows(shards, name)
            roles[name] = "seen" if name in config["sources"] else "unseen"
    if not is_own_data and (unlearned := unlearned_classes(model.classes, shards, rows.values())):
        raise InputError(
            f"{data} has the class {unlearned[0]!r}, which the model was not trained on; "
            "rename or remove its folder and pack again"
        )
    with closing(Loader(shards, _decoder(device), model.preprocessing)) as loader:
        scores = score_domains(model, loader, rows, Ranks())
    return {name: DomainScore(role=roles[name], **score) for name, score in scores.items()}


def predict(
    run: str | Path, images: str | Path | Iterable[str | Path], *, device: Device = "auto"
) -> Iterator[Prediction]:
    """Classify image files, and the images under folders, in order.

    `run` is a finished run's folder, or safetensors exported from one.
    """
    model = _load_model(Path(run))
    paths = _image_paths([images] if isinstance(images, str | Path) else images)
    return _predictions(model, paths, _decoder(device))


def export(run: str | Path, file: str | Path) -> None:
    """Write a finished run's model, class names and preprocessing as `.safetensors` or `.onnx`."""
    path = Path(file)
    writers = {".safetensors": Model.save, ".onnx": write_onnx}
    if path.suffix.lower() not in writers:
        raise InputError(f"cannot export to {path}; end the name in .safetensors or .onnx")
    model = _load_model(Path(run))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        writers[path.suffix.lower()](model, path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place") from error


def _load_model(run: Path) -> Model:
    path = run if run.is_file() else RunFolder(run).model
    if not path.is_file():
        raise InputError(f"{run} holds no model; give the folder of a run that has finished")
    return Model.load(path)


def _decoder(device: Device) -> Decoder:
    chosen = choose_device(device)
    tune_process(chosen)
    return open_decoder("auto", chosen)


def _image_paths(places: Iterable[str | Path]) -> list[Path]:
    paths = []
    for place in map(Path, places):
        found = list(find_images(place)) if place.is_dir() else [place]
        if not found or not place.exists():
            raise InputError(f"there is no image at {place}; check the path")
        paths += found
    return paths


def _predictions(model: Model, paths: list[Path], decoder: Decoder) -> Iterator[Prediction]:
    network = model.predictor(decoder.device)
    images = standardize_all(paths)
    for start in range(0, len(paths), SCORING_BATCH):
        part = [(path, next(images)) for path in paths[start : start + SCORING_BATCH]]
        usable = [image for _, image in part if isinstance(image, Encoded)]
        answers = iter(_probabilities(model, network, decoder, usable) if usable else [])
        for path, image in part:
            if isinstance(image, Encoded):
                chances = dict(zip(model.classes, next(answers), strict=True))
                yield Prediction(path, max(chances, key=chances.__getitem__), chances)
            else:
                yield Prediction(path, error=str(image))


@torch.no_grad()
def _probabilities(
    model: Model, network: nn.Module, decoder: Decoder, images: Sequence[Encoded]
) -> list[list[float]]:
    view = model.preprocessing
    sizes = np.array([(image.height, image.width) for image in images])
    cropper = Cropper(decoder, lambda number: images[number].data, cache_bytes=0)
    crops = cropper.crop(range(len(images)), sizes, centre_boxes(sizes, view), view.image_size)
    return network(to_network_input(crops, view)).softmax(1).tolist()
