"""Using a finished run: `evaluate` and `predict`."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch

from unstyle.core.errors import InputError
from unstyle.core.evaluation import Score
from unstyle.core.model import Model
from unstyle.core.places import locate
from unstyle.core.ranks import Ranks
from unstyle.launch.image_files import Device, Places, decoder_on, file_batches, image_paths, tuned
from unstyle.launch.names import listed
from unstyle.launch.request import labelled_domains
from unstyle.launch.run_config import read_config
from unstyle.launch.run_folder import RunFolder, model_file
from unstyle.launch.scoring import score_domains, unlearned_classes
from unstyle.launch.targets import TEST_SHARE, target_rows
from unstyle.shards.cropper import Cropper
from unstyle.shards.dataset import ShardSet
from unstyle.shards.loader import Loader
from unstyle.shards.splits import SplitOptions, in_domain_rows, scored_rows, source_rows

Role = Literal["validation", "test", "unseen", "adapted", "seen"]


class DomainScore(Score):
    """`role` is `validation` for a source's held-out images, `test` for its in-domain test share,
    and `unseen` for other domains.

    It is `adapted` for a target that the run saw images of, and `seen` for its name or a source's
    in another data set, which may hold the very images that trained it.
    """

    role: Role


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
    domains: str | Sequence[str] | None = None,
    device: Device = "auto",
) -> dict[str, DomainScore]:
    """Score a finished run's model on `domains` of packed `data`, by default on all of them."""
    model = Model.load(model_file(locate(run)))
    if locate(run).is_file():
        raise InputError(f"{run} does not say which images trained it; give its run folder")
    folder = RunFolder(locate(run))
    config = read_config(folder)
    shards = ShardSet(locate(data))
    is_own_data = shards.manifest.fingerprint == config["data"]["fingerprint"]
    settings = config["settings"]
    split = SplitOptions(**settings["validation"])
    adapted = [config["target"]] * folder.read_result().get("adapted", False)

    rows, roles = {}, dict[str, Role]()
    for name in listed(domains) or labelled_domains(shards):
        if not shards.is_labelled(name):
            raise InputError(f"{name!r} has no labels to score by; use predict on its images")
        if is_own_data and name in config["sources"]:
            rows[name], roles[name] = source_rows(shards, name, split)[1], "validation"
            if len(tested := in_domain_rows(shards, name, split)):
                rows[name + TEST_SHARE], roles[name + TEST_SHARE] = tested, "test"
        elif is_own_data and name in adapted:
            rows[name] = target_rows(shards, name, config["shots"], settings)
            roles[name] = "adapted"
        else:
            rows[name] = scored_rows(shards, name, settings["target_holdout"], split.seed)
            roles[name] = "seen" if name in config["sources"] + adapted else "unseen"
    if not is_own_data and (unlearned := unlearned_classes(model.classes, shards, rows.values())):
        raise InputError(
            f"{data} has the class {unlearned[0]!r}, which the model was not trained on; "
            "rename or remove its folder and pack again"
        )
    with closing(Loader(shards, Cropper(decoder_on(device)), model.preprocessing)) as loader:
        scores = score_domains(model, loader, rows, Ranks())
    return {name: DomainScore(role=roles[name], **score) for name, score in scores.items()}


def predict(run: str | Path, images: Places, *, device: Device = "auto") -> Iterator[Prediction]:
    """Classify image files, and the images under folders, in order.

    `run` is a finished run's folder, or safetensors exported from one.
    """
    model = Model.load(model_file(locate(run)))
    paths = image_paths(images)
    return _predictions(model, paths, tuned(device))


def _predictions(model: Model, paths: list[Path], device: torch.device) -> Iterator[Prediction]:
    network = model.predictor(device).requires_grad_(False)
    for batch in file_batches(paths, device, model.preprocessing):
        answers = iter([] if batch.images is None else network(batch.images).softmax(1).tolist())
        for path, error in batch.errors:
            if error is None:
                chances = dict(zip(model.classes, next(answers), strict=True))
                yield Prediction(path, max(chances, key=chances.__getitem__), chances)
            else:
                yield Prediction(path, error=error)
