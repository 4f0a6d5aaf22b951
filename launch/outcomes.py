"""What becomes of trained weights, along the way and at the end: scores, or sample grids."""

import logging
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from unstyle.core.evaluation import Score
from unstyle.core.files import atomic
from unstyle.core.generator import Generator
from unstyle.core.loop import Selected, Weights
from unstyle.core.model import Model
from unstyle.launch.assembly import Assembly
from unstyle.launch.rendering import render_rows
from unstyle.launch.scoring import score_domains, unlearned_classes
from unstyle.launch.targets import TEST_SHARE, target_rows
from unstyle.shards.dataset import Rows
from unstyle.shards.splits import in_domain_rows

log = logging.getLogger(__name__)

_SAMPLES_OF_EACH_SOURCE = 4


class _Outcome:
    """Every rank calls `validate` and `finish`, and the first writes the files."""

    def __init__(self, parts: Assembly) -> None:
        self.parts, self.job, self.ranks = parts, parts.job, parts.engine.ranks
        self.data = parts.loader.data
        self.held_out = {name: validation for name, (_, validation) in parts.splits.items()}


class ClassifierOutcome(_Outcome):
    def __init__(self, parts: Assembly) -> None:
        super().__init__(parts)
        self.tested = self._tested_rows()
        self.scored = self.held_out | self.tested
        self.unlearned = unlearned_classes(parts.classes, self.data, self.scored.values())
        self._latest: dict[int, dict[str, Score]] = {}  # by step
        if self.unlearned and self.ranks.is_first:
            names = ", ".join(self.unlearned)
            log.warning("No source has %s: the target's will count as wrong", names)

    def validate(self, step: int, weights: Weights) -> dict[str, Score]:
        scores = score_domains(self._model(weights), self.parts.loader, self.held_out, self.ranks)
        self._latest = {step: scores}
        return scores

    def finish(self, selected: Selected) -> dict[str, Any]:
        model = self._model(selected.weights)
        # The target's further classes would widen the sources' confusion matrices.
        is_new = self.unlearned or selected.is_average
        scores = {} if is_new else self._latest.get(selected.last, {})
        left = {name: rows for name, rows in self.scored.items() if name not in scores}
        scores = scores | score_domains(model, self.parts.loader, left, self.ranks)
        if self.ranks.is_first:
            model.save(self.job.run.model)
        tested = [scores[name]["accuracy"] for name in self.tested]
        return {
            "validation_accuracy": fmean(scores[name]["accuracy"] for name in self.job.sources),
            "target_accuracy": fmean(tested) if tested else None,
            "adapted": self.job.adapts,
            "classes": model.classes + self.unlearned,
            "domains": scores,
        }

    def _tested_rows(self) -> dict[str, Rows]:
        job, data = self.job, self.data
        if job.is_in_domain:
            split = job.settings.validation
            return {name + TEST_SHARE: in_domain_rows(data, name, split) for name in job.sources}
        if not data.is_labelled(job.target):
            return {}
        return {job.target: target_rows(data, job.target, job.shots, asdict(job.settings))}

    def _model(self, weights: Weights) -> Model:
        settings, view = self.job.settings, self.parts.loader.preprocessing
        return Model(settings.backbone, self.parts.classes, view, weights, settings.head)


class GeneratorOutcome(_Outcome):
    def validate(self, step: int, weights: Weights) -> dict[str, Score]:
        """Draw a grid. Each column is a held-out image, and under it, that in every domain."""
        loader = self.parts.loader
        rows = np.concatenate([own[:_SAMPLES_OF_EACH_SOURCE] for own in self.held_out.values()])
        translator = self._generator(weights).translator(loader.device)
        every = range(len(self.job.sources))
        columns = render_rows(
            translator,
            loader,
            rows,
            self.ranks,
            lambda row: [(domain, [domain, row]) for domain in every],
            np.vstack,
        )
        grid = np.hstack([column for _, column in columns])
        if self.ranks.is_first:
            self.job.run.samples.mkdir(exist_ok=True)
            with atomic(self.job.run.samples / f"step-{step:09}.png") as partial:
                Image.fromarray(grid).save(partial, "PNG")
        return {}

    def finish(self, selected: Selected) -> dict[str, Any]:
        if self.ranks.is_first:
            self._generator(selected.weights).save(self.job.run.model)
        return {}

    def _generator(self, weights: Weights) -> Generator:
        settings = self.job.settings
        return Generator(
            settings.image_size,
            settings.method.width,
            self.job.sources,
            self.data.manifest.fingerprint,
            asdict(settings.validation),
            weights,
            settings.method.content_size,
        )


OUTCOMES: dict[str, type[ClassifierOutcome | GeneratorOutcome]] = {
    "classifier": ClassifierOutcome,
    "generator": GeneratorOutcome,
}
