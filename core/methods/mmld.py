"""MMLD: Matsuura and Harada, "Domain Generalization Using a Mixture of Multiple Latent Domains",
AAAI 2020."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unstyle.core.method import Batch, Group, Phase, Task, Term
from unstyle.core.methods.adaptation import entropy, ramp, reverse_gradient
from unstyle.core.methods.erm import ERM
from unstyle.core.networks.styles import Styler
from unstyle.core.options import Options, bounded

_STYLED = slice(1, 3)  # of the stages: a ResNet's layer1 and layer2
_HIDDEN = 1024


@dataclass(frozen=True)
class MMLDSettings(Options):
    clusters: int = bounded(3, ge=2, le=64)
    window: int = bounded(2048, ge=64, le=2**16)
    lambda_adv: float = bounded(1.0, ge=0)
    lambda_entropy: float = bounded(1.0, ge=0)


class Clusters(nn.Module):
    """k-means of the latest points, by one iteration for each batch.

    It goes on from the last centres, so a cluster keeps its number.
    """

    latest: Tensor
    centres: Tensor

    def __init__(self, count: int, window: int, width: int) -> None:
        super().__init__()
        self.register_buffer("latest", torch.zeros(window, width))
        self.register_buffer("centres", torch.zeros(count, width))

    def forward(self, batch: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """The cluster of each point of the batch, and the clusters' sizes."""
        points = torch.cat([batch, self.latest[: (step - 1) * len(batch)]])
        points = points[: max(len(batch), len(self.latest))]
        self.latest[: len(points)] = points[: len(self.latest)]
        points, count = points.double(), len(self.centres)
        distances, nearest = torch.cdist(points, self.centres.double()).min(1)
        if step == 1:  # equal groups, which no outlier has to itself
            nearest = points.sum(1).argsort().argsort() * count // len(points)
        members = F.one_hot(nearest, count).T.double()
        sizes = members.sum(1, keepdim=True)
        # An empty cluster starts again at the point that fits the worst.
        outlier = points[distances.argmax(keepdim=True)]
        self.centres.copy_(torch.where(sizes > 0, members @ points / sizes, outlier))
        return nearest[: len(batch)], sizes.flatten()


class MMLD(ERM):
    """Clusters of style stand in for domains, and the features must hide them."""

    Settings = MMLDSettings

    def __init__(self, task: Task, settings: MMLDSettings) -> None:
        super().__init__(task, settings)
        self.network.require_split("mmld", _STYLED.stop - 1)
        with torch.no_grad():
            blank = torch.zeros(1, 3, task.image_size, task.image_size)
            width = _styles(self.network.eval().maps(blank, slice(_STYLED.stop))).shape[1]
        self.network.train()
        self.clusters = Clusters(settings.clusters, settings.window, width)
        self.discriminator = nn.Sequential()
        for inputs in (self.network.width, _HIDDEN):
            layers = [nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Dropout(task.dropout)]
            self.discriminator.extend(layers)
        self.discriminator.append(nn.Linear(_HIDDEN, settings.clusters))

    def groups(self) -> Mapping[str, Group]:
        discriminator = Group([*self.discriminator.parameters()], self.task.optimizer)
        return {**super().groups(), "discriminator": discriminator}

    def phases(self, batches: Mapping[str, Batch], step: int) -> Iterator[Phase]:
        source, whole = batches["source"], self.task.whole
        maps = self.network.maps(source.images)
        output = self.network.answer(source, maps)
        domains, sizes = self.clusters(whole(_styles(maps)), step)

        strength = ramp(10 * (step - 1) / self.task.steps)
        foiling = reverse_gradient(output.features, strength * self.settings.lambda_adv)
        guesses = whole(self.discriminator(foiling)).double()
        doubt = entropy(output.logits.float().log_softmax(1)).mean()
        terms = {
            "domain": Term(F.cross_entropy(guesses, domains, 1 / sizes.clamp(min=1))),
            "entropy": Term(strength * self.settings.lambda_entropy * doubt),
        }
        terms = self.objective(source, output) | terms | output.terms
        yield Phase(list(self.groups()), terms, {"smallest_cluster": sizes.min() / sizes.sum()})


def _styles(maps: Sequence[Tensor]) -> Tensor:
    statistics = [part for own in maps[_STYLED] for part in Styler().measure(own.detach())]
    return torch.cat(statistics, 1).flatten(1)
