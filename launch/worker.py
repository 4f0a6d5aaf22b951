"""One rank's part in a run: resume, train, score, and write the results."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import torch

from unstyle.core.checkpoints import load_newest_checkpoint
from unstyle.core.errors import TrainingError
from unstyle.core.events import Observer
from unstyle.core.locks import locked
from unstyle.core.loop import Loop, Schedule
from unstyle.core.places import RemotePath
from unstyle.core.ranks import Ranks
from unstyle.launch.assembly import Assembly
from unstyle.launch.banking import fill_bank
from unstyle.launch.job import Job, Seat
from unstyle.launch.observers import keep_notes, observers_of
from unstyle.launch.outcomes import OUTCOMES
from unstyle.launch.workspace import Workspace
from unstyle.shards.dataset import FILES_AT_ONCE, ShardSet

log = logging.getLogger(__name__)

Stop = Callable[[], bool]


def work(
    job: Job,
    seat: Seat,
    ranks: Ranks,
    stop: Stop,
    observers: Sequence[Observer] = (),
    workspace: Workspace | None = None,
) -> None:
    """Finish the run, or leave a checkpoint as soon as `stop()` is true on any rank."""
    job, workspace = replace(job, seat=seat, workers=seat.count), workspace or Workspace()
    try:
        with ExitStack() as stack:
            if ranks.is_first:
                stack.enter_context(locked(job.run.writer_lock, busy=None))
                stack.enter_context(keep_notes(job.run))
            ranks.any(False)  # no rank reads a checkpoint while an earlier writer may be at work
            if _take_stock(job, workspace.data(job.data), ranks, stop):
                worker = _Worker(job, ranks, workspace, stack)
                if worker.train(stop, observers, stack):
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


def _take_stock(job: Job, data: ShardSet, ranks: Ranks, stop: Stop) -> bool:
    """Check a file system's shards between the ranks, or fetch a store's to every node.

    The ranks meet after every few, so that none is taken for hung. Returns False if stopped.
    """
    if isinstance(job.data, RemotePath):
        shards, share = data.shards([] if job.settings.shuffle_shards else job.sources), slice(None)
    elif ranks.any(job.run.has_checkpoint()):
        return True  # done when the run began; each image's own checksum is tested as it is read
    else:
        shards = data.shards(job.sources if job.is_in_domain else [*job.sources, job.target])
        share = slice(ranks.rank, None, ranks.count)
    for start in range(0, len(shards), FILES_AT_ONCE):
        data.verify(shards[start : start + FILES_AT_ONCE][share])
        if ranks.any(stop()):
            return False
    return True


class _Worker:
    def __init__(self, job: Job, ranks: Ranks, workspace: Workspace, stack: ExitStack) -> None:
        self.job, self.ranks = job, ranks
        resumed = self.resumed = load_newest_checkpoint(job.run.checkpoints)
        step, state = (resumed.progress.step, resumed.tensors) if resumed else (0, None)
        if len(set(ranks.gather(step))) > 1:
            raise TrainingError(
                f"the workers see different checkpoints in {job.run.path}; "
                "put the run on storage that they share, or repeat the command"
            )
        self.parts = stack.enter_context(closing(Assembly(job, ranks, state, workspace)))
        self.outcome = OUTCOMES[self.parts.engine.method.makes](self.parts)

        if ranks.is_first:
            log.info("Training %s with %s", job.method, self._setup_in_words())
            if resumed:
                log.info("Resuming after step %d", step)

    def train(self, stop: Stop, observers: Sequence[Observer], stack: ExitStack) -> bool:
        job, settings = self.job, self.job.settings
        if job.bank and not fill_bank(self.parts, stop):
            return False
        schedule = Schedule(
            batch_size=settings.batch_size,
            log_every=settings.log_every,
            validate_every=settings.validate_every,
            select_best=settings.select == "best",
            checkpoint_every=settings.checkpoint_every,
            keep_checkpoints=settings.keep_checkpoints,
            pause_at=job.pause_at,
            saves_last=not job.is_trial,
            swad=settings.swad if settings.select == "swad" else None,
        )
        step = self.resumed.progress.step if self.resumed else 0
        self.loop = Loop(
            self.parts.engine,
            schedule,
            job.run.checkpoints,
            self.resumed,
            self.outcome.validate,
            [*observers, *observers_of(job, self.parts.loader.device, step, stack)],
        )
        self.resumed = None  # its tensors are not needed again
        return self.loop.run(self.parts.batches(step), stop)

    def finish(self) -> None:
        job, selected = self.job, self.loop.selected()
        result = {
            "method": job.method,
            "sources": job.sources,
            "target": job.target,
            "steps": job.settings.steps,
            "selected_step": selected.last,
            **({"averaged_from_step": selected.first} if selected.is_average else {}),
            "images_per_second": self.loop.images_per_second(),
            "setup": self._setup(),
            **self.outcome.finish(selected),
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
            "replay": self.parts.engine.replays,
        }

    def _setup_in_words(self) -> str:
        shown = self._setup().items()
        return ", ".join(f"{k}={v}" for k, v in shown if v is not None and v is not False)
