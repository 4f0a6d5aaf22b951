"""Building one rank's engine and loader from a job."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from unstyle.core.devices import choose_device, has_bf16, tune_process
from unstyle.core.engine import Engine, Execution
from unstyle.core.errors import InputError
from unstyle.core.generator import Generator
from unstyle.core.kernels import fuse, runs_kernels
from unstyle.core.method import Batch, Stream, Task
from unstyle.core.methods import find_method
from unstyle.core.networks.backbones import find_backbone
from unstyle.core.networks.weights import pretrained_weights
from unstyle.core.ranks import Ranks
from unstyle.launch.job import Job
from unstyle.launch.targets import told_rows
from unstyle.launch.workspace import Workspace
from unstyle.shards.loader import Loader, Supply
from unstyle.shards.order import pool_of
from unstyle.shards.splits import source_labels, source_rows, unlabelled_rows


class Assembly:
    """The parts of a rank, new or holding an earlier engine's `state`. Close it after use."""

    def __init__(
        self,
        job: Job,
        ranks: Ranks,
        state: Mapping[str, Tensor] | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        self.job = job
        self._workspace = workspace or Workspace()
        settings = job.settings
        execution = plan_execution(job)
        tune_process(execution.device)
        data = self._workspace.data(job.data)
        cropper = self._workspace.cropper(job, execution.device)
        view = find_backbone(settings.backbone).view(settings.preprocessing)
        self.loader = Loader(data, cropper, view, rank=ranks.rank, ranks=ranks.count)

        self.splits = {name: source_rows(data, name, settings.validation) for name in job.sources}
        self.labels = source_labels(data, job.sources)
        self.classes = [data.manifest.classes[label] for label in self.labels]
        # Each node finds or downloads the weights for itself.
        weights = None if state else pretrained_weights(settings.weights, settings.backbone)
        torch.manual_seed(settings.seed)
        task = Task(
            classes=len(self.classes),
            backbone=settings.backbone,
            pretrained=weights,
            dropout=settings.dropout,
            optimizer=settings.optimizer,
            domains=len(job.sources),
            image_size=settings.image_size,
            freeze_batch_norm=settings.freeze_batch_norm,
            whole=ranks.whole,
            steps=settings.steps,
            head=settings.head,
            mixstyle=settings.mixstyle,
            lambda_miro=settings.lambda_miro,
        )
        if job.generator and not job.bank:
            translator = Generator.load(job.generator.model).translator(execution.device)
            if execution.replay and runs_kernels(execution.device):
                fuse(translator)
            draw = partial(translator.at_random, count=settings.method.translations, view=view)
            task = replace(task, translations=lambda batch: draw(batch.images))
        method = find_method(job.method)(task, settings.method)
        self.engine = Engine(
            method, execution, ranks, steps=settings.steps, seed=settings.seed, state=state
        )

    def batches(self, after_step: int = 0) -> Iterator[dict[str, Batch]]:
        settings = self.job.settings
        supplies = {name: self._supply(stream) for name, stream in self.job.streams.items()}
        steps = range(after_step + 1, settings.steps + 1)
        return self.loader.training_batches(supplies, settings.augment, settings.seed, steps)

    def close(self) -> None:
        self.loader.close()
        self.engine.close()

    def _supply(self, stream: Stream) -> Supply:
        job, data, settings = self.job, self.loader.data, self.job.settings
        size, window = stream.batches * settings.batch_size, settings.shuffle_shards
        if stream.domains == "target":
            return Supply([pool_of(data, unlabelled_rows(data, job.target), window)], size, None)
        if stream.domains == "shots":
            rows = told_rows(data, job.target, job.shots, asdict(settings))
            if not len(learned := rows[np.isin(data.index["label"][rows], self.labels)]):
                raise InputError(f"{job.target!r} has none of the sources' classes; rename its own")
            return Supply([pool_of(data, learned)], size, self.labels)
        pools = [pool_of(data, training, window) for training, _ in self.splits.values()]
        supply = Supply(pools, size, self.labels, stream.random_domains)
        if job.bank:
            bank = self._workspace.bank(job.bank, settings.method.bank, data)
            return replace(supply, bank=bank, translations=settings.method.translations)
        return supply


def plan_execution(job: Job) -> Execution:
    """Settle the settings that were left to the machine."""
    settings = job.settings
    device = choose_device(settings.device)
    return Execution(
        device,
        zero_stage=2 if settings.zero_stage is None and job.workers > 1 else settings.zero_stage,
        bf16=has_bf16(device) if settings.precision == "auto" else settings.precision == "bf16",
        compile=settings.compile,
        replay=settings.replay,
    )
