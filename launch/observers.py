"""Connecting a rank to what watches it: the notes, the journal, Prometheus and TensorBoard."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from functools import partial

import psutil
import torch

from unstyle.core.events import Observer
from unstyle.core.files import growing
from unstyle.launch.job import Job
from unstyle.launch.run_folder import RunFolder
from unstyle.monitoring.discovery import announced
from unstyle.monitoring.exporter import Exporter, Subject
from unstyle.monitoring.journal import Journal

log = logging.getLogger(__name__)


def observers_of(job: Job, device: torch.device, step: int, stack: ExitStack) -> list[Observer]:
    """Those of a rank that goes on after `step`. They last as long as `stack`."""
    observers: list[Observer] = []
    if job.seat.rank == 0:
        observers.append(Journal(stack.enter_context(growing(job.run.journal)), step))
        if job.settings.tensorboard:
            from unstyle.monitoring.tensorboard import TensorBoard

            observers.append(stack.enter_context(closing(TensorBoard(job.run.tensorboard, step))))
    if (port := job.settings.metrics_port) is not None:
        subject = _subject(job, device)
        exporter = stack.enter_context(closing(Exporter(subject, step)))
        if endpoint := exporter.serve(job.seat.address, port and port + job.seat.local_rank):
            log.info("Metrics at http://%s/metrics, as run=%s", endpoint, subject.run)
            name = f"{_digest(job.run)}-{job.seat.rank}"
            stack.enter_context(announced(job.run.path, name, endpoint))
            stack.callback(exporter.await_last_scrape)
        observers.append(exporter)
    return observers


@contextmanager
def keep_notes(run: RunFolder) -> Iterator[None]:
    """Copy the package's log to the run folder."""
    logger = logging.getLogger("unstyle")
    with growing(run.notes) as file:
        handler = logging.FileHandler(file.local, encoding="utf-8", errors="backslashreplace")
        level = logger.level
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            handler.close()


def _subject(job: Job, device: torch.device) -> Subject:
    settings, process = job.settings, psutil.Process()
    on_gpu = device.type == "cuda"
    return Subject(
        run=f"{job.method}-{job.target}-{_digest(job.run)[:6]}",
        rank=job.seat.rank,
        facts={"method": job.method, "target": job.target, "seed": str(settings.seed)},
        lambdas={k: v for k, v in asdict(settings.method).items() if k.startswith("lambda_")},
        images_in_a_step=settings.batch_size // job.workers,
        steps=settings.steps,
        restarts=job.seat.restarts,
        memory=partial(torch.cuda.memory_reserved, device)
        if on_gpu
        else lambda: process.memory_info().rss,
    )


def _digest(run: RunFolder) -> str:
    return hashlib.sha256(os.fsencode(str(run.path))).hexdigest()[:16]
