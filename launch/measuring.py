"""One model's shape bias and A-distances, with at most one pass over each image."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unstyle.core.analysis.a_distance import FOLDS, a_distance, drawn
from unstyle.core.analysis.categories import IMAGENET_CATEGORIES
from unstyle.core.analysis.shape_bias import score_cues
from unstyle.launch.stimuli import Stimuli
from unstyle.launch.subjects import Subject
from unstyle.launch.targets import target_rows
from unstyle.monitoring.report.analysis import Measurement
from unstyle.shards.cropper import Cropper
from unstyle.shards.dataset import Rows, ShardSet
from unstyle.shards.loader import Loader
from unstyle.shards.splits import SplitOptions, source_rows

_MOST_IMAGES = 2000  # on each side of an A-distance


@dataclass(frozen=True)
class Sides:
    """The images that stand for a run's sources and for its target, if that is a domain."""

    data: ShardSet
    sources: Rows
    target: Rows | None


def sides_of(config: Mapping[str, Any], data: ShardSet, seed: int) -> Sides:
    """Those that the run held out of its sources, and as many as it scores of its target."""
    split = SplitOptions(**config["settings"]["validation"])
    held_out = np.concatenate([source_rows(data, name, split)[1] for name in config["sources"]])
    sources = drawn(held_out, _MOST_IMAGES, seed)
    if config["target"] not in data.manifest.domains:
        return Sides(data, sources, None)
    scored = target_rows(data, config["target"], config["shots"], config["settings"])
    return Sides(data, sources, drawn(scored, len(sources), seed))


@torch.no_grad()
def measure(
    subject: Subject,
    sides: Sides | None,
    stimuli: Stimuli | None,
    cropper: Cropper,
    seed: int,
    notes: list[str],
) -> Measurement:
    """What cannot be measured is None, and `notes` is told why."""
    model, categories = subject.load()
    name, view, device = subject.origin.name, model.preprocessing, cropper.decoder.device
    extractor, last_layer = model.halves(device)

    def features(batches: Iterable[Tensor]) -> Tensor:
        return torch.cat([extractor(images) for images in batches]).cpu()

    cues, others = None, {}
    if stimuli is not None:
        # Only the images that either figure will use go through the network.
        scored = [row for row, own in enumerate(stimuli.cues) if own.conflict_among(categories)]
        count = 0 if sides is None else len(sides.sources)
        compared = drawn(np.arange(len(stimuli.cues)), count, seed)
        if rows := sorted({*scored, *compared.tolist()}):
            shown = features(stimuli.batches(rows, device, view))
            others["stimuli"] = shown[np.searchsorted(rows, compared)]
            cues = score_cues(last_layer.cpu()(shown), [stimuli.cues[n] for n in rows], categories)
        if cues is None:
            notes.append(f"{name} has no shape bias: it knows both cues of no conflicting image.")
        elif len(categories) < len(IMAGENET_CATEGORIES):
            known = ", ".join(categories)
            notes.append(f"{name} knows only {known}: its shape bias is over these, not all 16.")

    distances = {}
    if sides is not None:
        with closing(Loader(sides.data, cropper, view)) as loader:
            sources = features(images for images, _ in loader.scoring_batches(sides.sources))
            if sides.target is not None:
                others["target"] = features(own for own, _ in loader.scoring_batches(sides.target))
        for side, own in others.items():
            distances[side] = a_distance(sources.numpy(), own.numpy(), seed)
            if distances[side] is None:
                notes.append(
                    f"{name} has no distance to its {side}: each side needs {FOLDS} images."
                )
    return Measurement(
        **vars(subject.origin),
        cues=cues,
        to_stimuli=distances.get("stimuli"),
        to_target=distances.get("target"),
    )
