"""C-StarGAN: StarGAN v2, and a classifier that holds translations to their class.

From "Latent Feature Disentanglement for Visual Domain Generalization", appendix C.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unstyle.core.method import Batch, Group, Method, Phase, Stream, Task, Term
from unstyle.core.networks.stargan import (
    DomainReader,
    Reader,
    Shape,
    Translator,
    draw_latents,
    initialize,
    to_signed,
)
from unstyle.core.options import CONTENT_SIZE, Options, bounded


@dataclass(frozen=True)
class CStarGANSettings(Options):
    width: int = bounded(64, ge=1, le=256)
    content_size: int = bounded(CONTENT_SIZE, ge=4)
    lambda_class: float = bounded(0.1, ge=0)
    lambda_style: float = bounded(1.0, ge=0)
    lambda_cycle: float = bounded(1.0, ge=0)
    lambda_diversity: float = bounded(1.0, ge=0)
    diversity_steps: int = bounded(100_000, ge=1)
    lambda_r1: float = bounded(1.0, ge=0)
    r1_every: int = bounded(1, ge=1)
    mapping_lr: float = bounded(1e-6, gt=0)
    ema: float = bounded(0.999, ge=0, lt=1)


@dataclass(frozen=True)
class _Translation:
    """Real images, their translations to `targets`, and what the losses compare those with."""

    real: Batch
    targets: Tensor
    content: Tensor
    style: Tensor
    fake: Tensor


class _Routine(NamedTuple):
    penalizes: bool
    diversifies: bool


class CStarGAN(Method):
    Settings = CStarGANSettings
    makes = "generator"
    replayable = True
    streams: ClassVar[Mapping[str, Stream]] = {
        "source": Stream(),
        "reference": Stream(random_domains=True),
        "second_reference": Stream(random_domains=True),
    }
    settings: CStarGANSettings

    def __init__(self, task: Task, settings: CStarGANSettings) -> None:
        super().__init__(task, settings)
        shape = Shape(task.image_size, settings.width, task.domains, settings.content_size)
        self.translator = Translator(shape)
        self.discriminator = DomainReader(shape, 1)
        initialize(self)
        self.average = deepcopy(self.translator).requires_grad_(False)
        # Drawn last, so that the other networks start the same with it and without.
        self.classifier = Reader(shape, task.classes) if settings.lambda_class else None
        if self.classifier is not None:
            initialize(self.classifier)

    def groups(self) -> Mapping[str, Group]:
        nets, adam = self.translator, self.task.optimizer
        slow = replace(adam, lr=self.settings.mapping_lr)
        groups = {
            "generator": Group([*nets.content.parameters(), *nets.decoder.parameters()], adam),
            "mapping": Group(list(nets.mapping.parameters()), slow),
            "style_encoder": Group(list(nets.style.parameters()), adam),
            "discriminator": Group(list(self.discriminator.parameters()), adam),
        }
        if self.classifier is not None:
            groups["classifier"] = Group(list(self.classifier.parameters()), adam)
        return groups

    def routine(self, step: int) -> _Routine:
        own = self.settings
        return _Routine(
            penalizes=own.lambda_r1 > 0 and step % own.r1_every == 0,
            diversifies=own.lambda_diversity > 0 and step <= own.diversity_steps,
        )

    def phases(self, batches: Mapping[str, Batch], step: int) -> Iterator[Phase]:
        nets = self.translator
        real, reference, second_reference = (
            replace(batches[name], images=to_signed(batches[name].images)) for name in self.streams
        )
        targets = reference.domains
        if self.classifier is not None:
            assert real.labels is not None
            loss = F.cross_entropy(self.classifier(real.images), real.labels)
            yield Phase(["classifier"], {"classifier": Term(loss)})

        # The generator does not change before its first update, so this one serves two phases.
        latent = self._translate(real, targets, nets.mapping(draw_latents(targets), targets))
        yield self._discriminate("latent", real, latent.fake.detach(), targets, step)
        with torch.no_grad():
            fake = nets.decoder(latent.content, nets.style(reference.images, targets))
        yield self._discriminate("reference", real, fake, targets, step)

        other_style = nets.mapping(draw_latents(targets), targets)
        terms = self._judge(latent, other_style, nets.style(real.images, real.domains), step)
        yield _phase("latent", ["generator", "mapping", "style_encoder"], terms)
        del latent, terms

        with torch.no_grad():
            style, other_style, own_style = (
                nets.style(own.images, own.domains) for own in (reference, second_reference, real)
            )
        terms = self._judge(self._translate(real, targets, style), other_style, own_style, step)
        yield _phase("reference", ["generator"], terms)

        with torch.no_grad():
            torch._foreach_lerp_(
                list(self.average.parameters()), list(nets.parameters()), 1 - self.settings.ema
            )

    def deployed(self) -> nn.Module:
        return self.average

    def _translate(self, real: Batch, targets: Tensor, style: Tensor) -> _Translation:
        content = self.translator.content(real.images)
        return _Translation(real, targets, content, style, self.translator.decoder(content, style))

    def _discriminate(
        self, guide: str, real: Batch, fake: Tensor, targets: Tensor, step: int
    ) -> Phase:
        every, penalized = self.settings.r1_every, self.routine(step).penalizes
        images = real.images.detach().requires_grad_(penalized)
        verdict = self.discriminator(images, real.domains)
        suspicion = self.discriminator(fake, targets)
        losses = {"real": F.softplus(-verdict).mean(), "fake": F.softplus(suspicion).mean()}
        if penalized:
            [slope] = torch.autograd.grad(verdict.sum(), images, create_graph=True)
            losses["r1"] = self.settings.lambda_r1 * every * slope.square().sum() / 2 / len(images)
        health = {
            "real_accepted": (verdict > 0).float().mean(),
            "fake_accepted": (suspicion > 0).float().mean(),
            "fake_spread": fake.std(0, correction=0).mean(),  # zero once all fakes are alike
        }
        phase = _phase(guide, ["discriminator"], losses)
        return replace(phase, health=health) if guide == "latent" else phase

    def _judge(
        self, made: _Translation, other_style: Tensor, own_style: Tensor, step: int
    ) -> dict[str, Tensor]:
        """The generator's losses. `own_style` is that of the real images."""
        nets, weights, fake = self.translator, self.settings, made.fake
        seen_style = nets.style(fake, made.targets)
        restored = nets.decoder(nets.content(fake), own_style)
        losses = {
            "adversarial": F.softplus(-self.discriminator(fake, made.targets)).mean(),
            "style": weights.lambda_style * F.l1_loss(seen_style, made.style),
            "cycle": weights.lambda_cycle * F.l1_loss(restored, made.real.images),
            "diversity": fake.new_zeros(()),
        }
        if self.routine(step).diversifies:
            weight = weights.lambda_diversity * (1 - (self.clock - 1) / weights.diversity_steps)
            with torch.no_grad():
                other = nets.decoder(made.content, other_style)
            losses["diversity"] = -weight.float() * F.l1_loss(fake, other)
        if self.classifier is not None:
            assert made.real.labels is not None
            loss = F.cross_entropy(self.classifier(fake), made.real.labels)
            losses["class"] = weights.lambda_class * loss
        return losses


def _phase(guide: str, groups: list[str], losses: Mapping[str, Tensor]) -> Phase:
    return Phase(groups, {f"{guide}_{name}": Term(loss) for name, loss in losses.items()})
