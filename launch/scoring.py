"""Scoring a model on domains of a packed data set."""

from collections.abc import Mapping

import torch

from unstyle.core.errors import InputError
from unstyle.core.evaluation import Score, score
from unstyle.core.model import Model
from unstyle.core.ranks import Ranks
from unstyle.shards.dataset import Rows
from unstyle.shards.loader import Loader


def score_domains(
    model: Model, loader: Loader, rows: Mapping[str, Rows], ranks: Ranks
) -> dict[str, Score]:
    """The data's classes are matched with the model's by name, as their numbers may differ."""
    known = {name.casefold(): label for label, name in enumerate(model.classes)}
    classes = loader.data.manifest.classes
    matches = [known.get(name.casefold(), -1) for name in classes]
    for domain, own in rows.items():
        for label in set(loader.data.index["label"][own].tolist()):
            if matches[label] < 0:
                raise InputError(
                    f"{domain} has the class {classes[label]!r}, which the model was not trained "
                    "on; rename or remove its folder and pack again"
                )

    relabel = torch.tensor(matches, device=loader.device)
    network = model.predictor(loader.device)
    return {
        domain: score(
            network,
            ((images, relabel[labels]) for images, labels in loader.scoring_batches(own)),
            model.classes,
            ranks,
        )
        for domain, own in rows.items()
    }
