"""One rank's part in a run: resume, train, score, and write the results."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import fmean

import torch

from unstyle.core.checkpoints import load_newest_checkpoint
from unstyle.core.errors import TrainingError
from unstyle.core.evaluation import Score
from unstyle.core.events import Observer
from unstyle.core.files import locked
from unstyle.core.loop import Loop, Schedule, Weights
from unstyle.core.model import Model
from unstyle.core.ranks import Ranks
from unstyle.launch.assembly import Assembly
from unstyle.launch.job import Job
from unstyle.launch.scoring import score_domains, unlearned_classes
from unstyle.monitoring.exporter import Exporter
from unstyle.monitoring.journal import Journal
from unstyle.shards.splits import scored_rows, source_rows

log = logging.getLogger(__name__)


def work(job: Job, stop: Callable[[], bool], observers: Sequence[Observer] = ()) -> None:
    """Finish the run, or leave a checkpoint as soon as `stop()` is true on any rank."""
    ranks = Ranks()
    with ExitStack() as stack:
        if ranks.is_first:
            stack.enter_context(locked(job.run.writer_lock, busy=None))
            stack.enter_context(_noting(job.run.notes))
        ranks.any(False)  # no rank reads a checkpoint while an earlier writer may be at work
        worker = _Worker(job, ranks, observers, stack)
        try:
            if worker.train(stop):
                worker.finish()
        except torch.OutOfMemoryError as error:
            raise TrainingError(
                "the GPU is out of memory; lower cache_gb, add workers, or lower batch_size"
            ) from error
        except OSError as error:
            raise TrainingError(
                f"cannot write in {job.run.path}: {error.strerror}; "
                "put that right and repeat the command"
            ) from error


class _Worker:
    def __init__(
        self, job: Job, ranks: Ranks, observers: Sequence[Observer], stack: ExitStack
    ) -> None:
        self.job, self.ranks = job, ranks
        settings = job.settings
        resumed = load_newest_checkpoint(job.run.checkpoints)
        state = resumed.tensors if resumed else None
        self.parts = stack.enter_context(closing(Assembly(job, ranks, state)))
        self.data = self.parts.loader.data
        self.validation_rows = {
            name: source_rows(self.data, name, settings.validation)[1] for name in job.sources
        }

        if ranks.is_first:
            log.info("Training %s with %s", job.method, self._setup_in_words())
            target = [scored_rows(self.data, job.target)]
            if unlearned := unlearned_classes(self.parts.classes, self.data, target):
                log.warning(
                    "No source has %s: the target's will count as wrong", ", ".join(unlearned)
                )
            if resumed:
                log.info("Resuming after step %d", resumed.progress.step)
            journal = Journal(job.run.journal, resumed.progress.step if resumed else 0)
            observers = [*observers, journal]
            if settings.metrics_port is not None:
                exporter = stack.enter_context(closing(Exporter(settings.batch_size)))
                exporter.serve(settings.metrics_port)
                observers = [*observers, exporter]

        schedule = Schedule(
            batch_size=settings.batch_size,
            log_every=settings.log_every,
            validate_every=settings.validate_every,
            select_best=settings.select == "best",
            checkpoint_every=settings.checkpoint_every,
            keep_checkpoints=settings.keep_checkpoints,
        )
        self.loop = Loop(
            self.parts.engine, schedule, job.run.checkpoints, resumed, self._validate, observers
        )

    def train(self, stop: Callable[[], bool]) -> bool:
        return self.loop.run(self.parts.batches(self.loop.progress.step), stop)

    def finish(self) -> None:
        job = self.job
        step, weights = self.loop.selected()
        model = self._model(weights)
        rows = self.validation_rows | {job.target: scored_rows(self.data, job.target)}
        scores: dict[str, Score] = score_domains(model, self.parts.loader, rows, self.ranks)
        if not self.ranks.is_first:
            return
        model.save(job.run.model)
        job.run.write_result(
            {
                "method": job.method,
                "sources": job.sources,
                "target": job.target,
                "steps": job.settings.steps,
                "selected_step": step,
                "validation_accuracy": fmean(scores[name]["accuracy"] for name in job.sources),
                "target_accuracy": scores[job.target]["accuracy"],
                "images_per_second": self.loop.images_per_second(),
                "setup": self._setup(),
                "classes": model.classes
                + unlearned_classes(model.classes, self.data, rows.values()),
                "domains": scores,
            }
        )

    def _validate(self, weights: Weights) -> dict[str, float]:
        model = self._model(weights)
        scores = score_domains(model, self.parts.loader, self.validation_rows, self.ranks)
        return {domain: score["accuracy"] for domain, score in scores.items()}

    def _model(self, weights: Weights) -> Model:
        settings = self.job.settings
        return Model(settings.backbone, self.parts.classes, settings.preprocessing, weights)

    def _setup(self) -> dict[str, str | int | None]:
        execution = self.parts.engine.execution
        on_gpu = execution.device.type == "cuda"
        return {
            "workers": self.ranks.count,
            "device": torch.cuda.get_device_name(execution.device) if on_gpu else "cpu",
            "precision": "bf16" if execution.bf16 else "fp32",
            "decoder": self.parts.loader.decoder.name,
            "zero_stage": execution.zero_stage,
            "compile": execution.compile,
        }

    def _setup_in_words(self) -> str:
        shown = self._setup().items()
        return ", ".join(f"{k}={v}" for k, v in shown if v is not None and v is not False)


@contextmanager
def _noting(path: Path) -> Iterator[None]:
    """Copy the package's log to the run folder."""
    logger = logging.getLogger("unstyle")
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()
