"""Scoring a classifier. Scores are taken in float32, so that they hold for the exported model."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

import torch
from torch import Tensor, nn

from unstyle.core.ranks import Ranks


class Score(TypedDict):
    """Accuracies are in percent. `confusion` has a row for each true class."""

    images: int
    accuracy: float
    class_accuracy: dict[str, float]
    confusion: list[list[int]]


@torch.no_grad()
def score(
    network: nn.Module,
    batches: Iterable[tuple[Tensor, Tensor]],
    classes: Sequence[str],
    ranks: Ranks,
) -> Score:
    """Score the images and labels that the ranks have divided among themselves."""
    device = next(network.parameters()).device
    confusion = torch.zeros(len(classes), len(classes), dtype=torch.int64, device=device)
    for images, labels in batches:
        guesses = network(images).argmax(1)
        confusion.index_put_((labels, guesses), torch.ones_like(labels), accumulate=True)
    confusion = ranks.sum(confusion)
    right, totals = confusion.diagonal().tolist(), confusion.sum(1).tolist()
    return Score(
        images=sum(totals),
        accuracy=100 * sum(right) / sum(totals),
        class_accuracy={
            name: 100 * hits / total
            for name, hits, total in zip(classes, right, totals, strict=True)
            if total
        },
        confusion=confusion.tolist(),
    )
