"""From what a user asks for to a job that can be done."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from unstyle.core.errors import InputError
from unstyle.core.places import RemotePath
from unstyle.launch.job import IN_DOMAIN, Job
from unstyle.launch.layers import resolve_settings
from unstyle.launch.protocols import GENERATOR_METHOD, default_protocol
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.targets import target_rows
from unstyle.shards.dataset import ShardSet
from unstyle.shards.splits import source_labels, source_pool


def plan_job(
    method: str,
    shards: ShardSet,
    target: str,
    run: RunFolder,
    *,
    sources: Sequence[str] | None = None,
    protocol: str | None = None,
    file: Path | None = None,
    workers: int = 1,
    settings: Mapping[str, Any],
) -> Job:
    chosen = choose_sources(shards, sources, target)
    protocol = protocol or default_protocol(method)
    resolved = resolve_settings(method, protocol, file, settings, len(chosen))
    job = Job(method, resolved, shards.folder, chosen, target, run, workers, protocol)
    _check_batch("batch_size", job)
    if first := first_stage(job):
        _check_batch("generator.batch_size", first)
    for name in chosen:
        source_pool(shards, name, resolved.validation)
    _check_target(job, shards)
    if len(source_labels(shards, chosen)) < 2:
        raise InputError("the sources have only one class; pack images of two or more")
    if resolved.tensorboard and isinstance(run.path, RemotePath):
        raise InputError("TensorBoard's files cannot grow in a store; set tensorboard=false")
    return job


def first_stage(job: Job) -> Job | None:
    """The generator that a job trains for itself."""
    if job.settings.generator is None:
        return None
    return replace(
        job,
        method=GENERATOR_METHOD,
        protocol=default_protocol(GENERATOR_METHOD),
        settings=job.settings.generator,
        run=RunFolder(job.run.generator),
        pause_at=None,
    )


def choose_sources(shards: ShardSet, sources: Sequence[str] | None, target: str) -> list[str]:
    for name in [*(sources or []), *[target] * (target != IN_DOMAIN)]:
        shards.rows(name)
    labelled = labelled_domains(shards)
    if unlabelled := set(sources or []) - set(labelled):
        raise InputError(f"{min(unlabelled)!r} has no labels; take it out of --sources")
    if sources is not None and target in sources:
        raise InputError(f"the target {target!r} is among the sources; take it out of --sources")
    chosen = sorted(set(labelled if sources is None else sources) - {target})
    if not chosen:
        raise InputError(f"there is no source besides the target {target!r}; add another domain")
    return chosen


def labelled_domains(shards: ShardSet) -> list[str]:
    return [name for name in shards.manifest.domains if shards.is_labelled(name)]


def _check_target(job: Job, shards: ShardSet) -> None:
    if job.is_in_domain:
        if job.adapts:
            raise InputError(f"{job.method} adapts to a target; give a domain as --target")
    elif job.target not in shards.manifest.domains:
        raise InputError(f"--target {IN_DOMAIN} needs a test share; set validation.test_fraction")
    elif job.settings.validation.test_fraction:
        raise InputError(f"validation.test_fraction is for --target {IN_DOMAIN}; remove it")
    elif job.shots:
        if not shards.is_labelled(job.target):
            raise InputError(f"{job.method} needs labels of {job.target!r}; take dann, or add them")
        if not len(target_rows(shards, job.target, job.shots, asdict(job.settings))):
            raise InputError(f"method.shots={job.shots} leaves no image to score; lower it")


def _check_batch(key: str, job: Job) -> None:
    batch, workers = job.settings.batch_size, job.workers
    if workers < 1:
        raise InputError(f"--workers cannot be {workers}; give 1 or more")
    if batch % workers or batch < 2 * workers:
        raise InputError(
            f"{key}={batch} cannot be shared by {workers} workers, which need equal shares of "
            f"two images or more; set {key}={max(2, round(batch / workers)) * workers}"
        )
