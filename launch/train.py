"""`train`: check a request, claim its run folder, and see the work done."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from unstyle.core.errors import InputError, StoppedError
from unstyle.core.files import locked
from unstyle.core.options import TranslationOptions
from unstyle.launch.generators import generator_fingerprint, with_generator
from unstyle.launch.job import Job
from unstyle.launch.layers import resolve_settings
from unstyle.launch.protocols import GENERATOR_METHOD, default_protocol
from unstyle.launch.run_config import describe, read_config, require_same_run, write_config
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.signals import stop_on_signals
from unstyle.monitoring.terminal import TrainingDisplay
from unstyle.shards.dataset import ShardSet
from unstyle.shards.splits import source_labels, source_rows

log = logging.getLogger(__name__)


def train(
    method: str,
    *,
    data: str | Path,
    target: str,
    out: str | Path,
    sources: Sequence[str] | None = None,
    protocol: str | None = None,
    config: str | Path | None = None,
    workers: int = 1,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Train `method` on packed `data` and score it on the domain `target`.

    Repeating a call resumes its run, or returns the result if it has finished.

    Args:
        out: The run folder.
        sources: The domains to train on; by default, all but the target.
        protocol: The named settings to start from; by default, those of the method's paper.
        config: A YAML file of settings, which override the protocol's.
        workers: Processes that share each batch, one for each GPU.
        settings: Settings that override the file's, nested or under dotted keys.
        progress: Whether to show progress on standard error.

    Returns:
        The content of the run's `result.json`.

    Raises:
        InputError: The request cannot be met.
        TrainingError: A loss was not finite, or a worker or the disk failed.
        StoppedError: SIGTERM or Ctrl-C came, and a checkpoint was written.
    """
    shards = ShardSet(Path(data).absolute())
    chosen = _sources(shards, sources, target)
    protocol = protocol or default_protocol(method)
    file = Path(config) if config else None
    resolved = resolve_settings(method, protocol, file, settings or {}, len(chosen))
    run = RunFolder(Path(out).absolute())
    job = Job(method, resolved, shards.folder, chosen, target, run, workers)
    own = resolved.method
    if isinstance(own, TranslationOptions) and own.uses_translations and own.generator is not None:
        job = with_generator(job, Path(own.generator), shards)
    return _carry_out(job, protocol, shards, progress)


def _carry_out(job: Job, protocol: str, shards: ShardSet, progress: bool) -> dict[str, Any]:
    run, first_stage = job.run, _first_stage(job)
    _check_job(job, shards)
    if first_stage:
        _check_batch("generator.batch_size", first_stage)
    given = generator_fingerprint(job.generator) if job.generator else None
    described = describe(job, protocol, shards.manifest.fingerprint, given)

    _require_run_folder(run)
    busy = f"{run.path} is in use by another process; choose another --out"
    with locked(run.command_lock, busy=busy):
        begun = run.result.exists() or any(run.checkpoints.glob("[!.]*"))
        if begun:
            require_same_run(run, described)
        if run.result.exists():
            log.info("%s has already finished", run.path)
            return run.read_result()
        shards.verify([*job.sources, job.target])
        job = _prepare(job, resuming=begun)
        write_config(run, described)
        if first_stage:
            log.info("First the generator, in %s", run.generator)
            _carry_out(first_stage, default_protocol(GENERATOR_METHOD), shards, progress)
            job = with_generator(job, run.generator, shards)
        _run(job, progress)
        return run.read_result()


def _first_stage(job: Job) -> Job | None:
    """The generator that a job trains for itself."""
    if job.settings.generator is None:
        return None
    run = RunFolder(job.run.generator)
    return replace(job, method=GENERATOR_METHOD, settings=job.settings.generator, run=run)


def _sources(shards: ShardSet, sources: Sequence[str] | None, target: str) -> list[str]:
    for name in [target, *(sources or [])]:
        shards.rows(name)
    if sources is not None and target in sources:
        raise InputError(f"the target {target!r} is among the sources; take it out of --sources")
    chosen = sorted(set(shards.manifest.domains if sources is None else sources) - {target})
    if not chosen:
        raise InputError(f"there is no source besides the target {target!r}; add another domain")
    return chosen


def _check_batch(key: str, job: Job) -> None:
    batch, workers = job.settings.batch_size, job.workers
    if workers < 1:
        raise InputError(f"--workers cannot be {workers}; give 1 or more")
    if batch % workers or batch < 2 * workers:
        raise InputError(
            f"{key}={batch} cannot be shared by {workers} workers, which need equal shares of "
            f"two images or more; set {key}={max(2, round(batch / workers)) * workers}"
        )


def _check_job(job: Job, shards: ShardSet) -> None:
    _check_batch("batch_size", job)
    for name in job.sources:
        source_rows(shards, name, job.settings.validation)
    if len(source_labels(shards, job.sources)) < 2:
        raise InputError("the sources have only one class; pack images of two or more")


def _require_run_folder(run: RunFolder) -> None:
    if run.config.exists():
        read_config(run)
    elif any(run.path.glob("[!.]*")):
        raise InputError(f"{run.path} holds files but no run; choose a new or empty --out")


def _prepare(job: Job, *, resuming: bool) -> Job:
    """Check the machine and fetch the weights, once, before any worker starts."""
    import torch

    from unstyle.core.devices import choose_device
    from unstyle.core.networks.weights import locate_weights, read_weights
    from unstyle.shards.decoders import choose_decoder

    settings = job.settings
    choose_decoder(settings.decoder)
    if choose_device(settings.device).type == "cuda" and job.workers > torch.cuda.device_count():
        raise InputError(
            f"{job.workers} workers need a GPU each and this machine has "
            f"{torch.cuda.device_count()}; lower --workers"
        )
    pretrained = None if resuming else locate_weights(settings.weights, settings.backbone)
    if pretrained:
        read_weights(pretrained, settings.backbone)
    return replace(job, pretrained=pretrained)


def _run(job: Job, progress: bool) -> None:
    from unstyle.launch.supervisor import supervise_workers
    from unstyle.launch.worker import work

    display = TrainingDisplay(job.method, job.settings.steps)
    with closing(display), stop_on_signals() as stop:
        (work if job.workers == 1 else supervise_workers)(job, stop, [display] if progress else [])
    if stop.signal is not None:
        saved = "wrote a checkpoint and " if any(job.run.checkpoints.glob("[!.]*")) else ""
        raise StoppedError(f"{saved}stopped; repeat the command to go on", stop.signal)
