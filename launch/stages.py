"""Seeing a job through: claiming its run folder, then its generator if need be, then itself."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from unstyle.core.errors import InputError
from unstyle.core.locks import locked
from unstyle.core.options import TranslationOptions
from unstyle.core.places import RemotePath, locate
from unstyle.launch.generators import with_generator
from unstyle.launch.job import Job
from unstyle.launch.request import first_stage
from unstyle.launch.run_config import describe, read_config, require_same_run, write_config
from unstyle.launch.run_folder import RunFolder
from unstyle.shards.dataset import ShardSet
from unstyle.shards.node_cache import SIZE_VARIABLE, cache_bytes

log = logging.getLogger(__name__)

OnFirst = Callable[[Callable[[], Any]], Any]


def carry_out(
    job: Job,
    shards: ShardSet,
    execute: Callable[[Job], None],
    on_first: OnFirst = lambda action: action(),
) -> dict[str, Any] | None:
    """The job's result, or None if `execute` stopped short of it.

    Where every rank runs this, `on_first` has one of them deal with the folder.
    """
    run = job.run
    with ExitStack() as stack:
        job, result = on_first(lambda: _claim(job, shards, stack))
        if result is not None:
            return result
        if first := first_stage(job):
            on_first(lambda: log.info("First the generator, in %s", run.generator))
            if carry_out(first, shards, execute, on_first) is None:
                return None
            job = on_first(lambda: with_generator(job, run.generator, shards))
        execute(job)
        return on_first(lambda: run.read_result() if run.result.exists() else None)


def as_begun(job: Job, shards: ShardSet) -> Job:
    """The job as its folder has begun it. Refuses a folder in which another run has begun."""
    stored = read_config(job.run)["settings"]["shuffle_shards"]
    job = job.changed(shuffle_shards=job.settings.shuffle_shards or stored)
    require_same_run(job.run, describe(job, shards.manifest.fingerprint))
    return job


def with_given_generator(job: Job, shards: ShardSet) -> Job:
    own = job.settings.method
    if isinstance(own, TranslationOptions) and own.uses_translations and own.generator is not None:
        return with_generator(job, locate(own.generator), shards)
    return job


def _claim(job: Job, shards: ShardSet, stack: ExitStack) -> tuple[Job, dict[str, Any] | None]:
    run = job.run
    job = with_given_generator(job, shards)
    _require_run_folder(run)
    busy = f"{run.path} is in use by another process; choose another --out"
    stack.enter_context(locked(run.command_lock, busy=busy))
    if run.result.exists():
        log.info("%s has already finished", run.path)
        return as_begun(job, shards), run.read_result()
    if run.has_checkpoint():
        job = as_begun(job, shards)
    else:
        job = job.changed(shuffle_shards=job.settings.shuffle_shards or _window(job, shards))
        _check_weights(job)
    write_config(run, describe(job, shards.manifest.fingerprint))
    return job, None


def _require_run_folder(run: RunFolder) -> None:
    if run.config.exists():
        read_config(run)
    elif any(run.path.glob("[!.]*")):
        raise InputError(f"{run.path} holds files but no run; choose a new or empty --out")


def _check_weights(job: Job) -> None:
    """Fetch and check the weights before any worker starts."""
    from unstyle.core.networks.backbones import find_backbone
    from unstyle.core.networks.weights import pretrained_weights

    find_backbone(job.settings.backbone).view(job.settings.preprocessing)
    pretrained_weights(job.settings.weights, job.settings.backbone)


def _window(job: Job, shards: ShardSet) -> int | None:
    """How many shards of a source to shuffle at a time, if a node cannot hold them all."""
    sizes = [shard.bytes for shard in shards.shards(job.sources + [job.target] * job.adapts)]
    room = cache_bytes() - shards.manifest.index.bytes
    if not isinstance(job.data, RemotePath) or sum(sizes) <= room:
        return None
    # Each stream holds a window of each source, and the next one that is being fetched.
    least = 2 * len(job.streams) * len(job.sources) * max(sizes)
    if least > room:
        need = (min(least, sum(sizes)) + shards.manifest.index.bytes) / 1e9
        raise InputError(f"this run caches {need:.3g} GB of shards; raise {SIZE_VARIABLE} past it")
    log.info("The sources exceed %s; setting shuffle_shards=%d", SIZE_VARIABLE, room // least)
    return room // least
