"""One rank's part in a run: resume, train, score, and write the results."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import torch

from unstyle.core.checkpoints import load_newest_checkpoint
from unstyle.core.errors import TrainingError
from unstyle.core.events import Observer
from unstyle.core.files import locked
from unstyle.core.loop import Loop, Schedule
from unstyle.core.ranks import Ranks
from unstyle.launch.assembly import Assembly
from unstyle.launch.banking import fill_bank
from unstyle.launch.job import Job
from unstyle.launch.outcomes import OUTCOMES
from unstyle.monitoring.exporter import Exporter
from unstyle.monitoring.journal import Journal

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
        self.outcome = OUTCOMES[self.parts.engine.method.makes](self.parts)

        if ranks.is_first:
            log.info("Training %s with %s", job.method, self._setup_in_words())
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
            self.parts.engine,
            schedule,
            job.run.checkpoints,
            resumed,
            self.outcome.validate,
            observers,
        )

    def train(self, stop: Callable[[], bool]) -> bool:
        if self.job.bank and not fill_bank(self.parts, stop):
            return False
        return self.loop.run(self.parts.batches(self.loop.progress.step), stop)

    def finish(self) -> None:
        job = self.job
        step, weights = self.loop.selected()
        result = {
            "method": job.method,
            "sources": job.sources,
            "target": job.target,
            "steps": job.settings.steps,
            "selected_step": step,
            "images_per_second": self.loop.images_per_second(),
            "setup": self._setup(),
            **self.outcome.finish(weights),
        }
        if self.ranks.is_first:
            job.run.write_result(result)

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
