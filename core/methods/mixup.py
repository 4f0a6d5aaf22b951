"""Mixup between domains, as in DomainBed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from unstyle.core.method import Batch, Phase, Term
from unstyle.core.methods.sagnet import OptionalSagNet, OptionalSagNetSettings
from unstyle.core.options import bounded


@dataclass(frozen=True)
class MixupSettings(OptionalSagNetSettings):
    alpha: float = bounded(0.2, gt=0)


class Mixup(OptionalSagNet):
    Settings = MixupSettings

    def phases(self, batches: Mapping[str, Batch], step: int) -> Iterator[Phase]:
        source, domains = batches["source"], self.task.domains
        assert source.labels is not None
        # The domains take turns in a batch, so this pairs each with another.
        shift = int(torch.randint(1, max(2, domains), ()))
        drawn = torch.distributions.Beta(self.settings.alpha, self.settings.alpha).sample(
            (domains,)
        )
        # An image keeps the larger share, so that its own label suits any other term.
        own = drawn.maximum(1 - drawn).to(source.images.device, non_blocking=True)[source.domains]
        mixed = source.images.roll(shift, 0).lerp(source.images, own.view(-1, 1, 1, 1))
        output = self.network(replace(source, images=mixed))
        first, second = (
            F.cross_entropy(output.logits, labels, reduction="none")
            for labels in (source.labels, source.labels.roll(shift))
        )
        classification = Term(second.lerp(first, own).mean())
        yield Phase(list(self.groups()), {"classification": classification, **output.terms})
