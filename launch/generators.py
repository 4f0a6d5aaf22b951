"""Which generator a run may use."""

from dataclasses import asdict, replace
from pathlib import Path

from unstyle.core.errors import InputError
from unstyle.launch.job import Job
from unstyle.launch.run_folder import RunFolder
from unstyle.shards.dataset import ShardSet
from unstyle.shards.format import StoredFile


def with_generator(job: Job, folder: Path, data: ShardSet) -> Job:
    """The job using the finished generator in `folder`, and its bank if the settings want one."""
    run = RunFolder(folder.expanduser().absolute())
    _check(run, job, data)
    # Named after the weights, so that no bank outlives the generator that filled it.
    bank = run.path / f"bank-{generator_fingerprint(run)}" if job.settings.method.bank else None
    return replace(job, generator=run, bank=bank)


def generator_fingerprint(run: RunFolder) -> str:
    return StoredFile.describe(run.model).sha256[:16]


def _check(run: RunFolder, job: Job, data: ShardSet) -> None:
    """Refuse a generator that has seen anything but the job's own training images."""
    from unstyle.core.generator import Generator

    generator = Generator.load(run.finished_model())
    if generator.data_fingerprint != data.manifest.fingerprint:
        problem = "was trained on another data set"
    elif job.target in generator.domains:
        problem = f"has seen the target {job.target!r}"
    elif generator.domains != job.sources:
        problem = f"was trained on other sources ({', '.join(generator.domains)})"
    elif generator.validation != asdict(job.settings.validation):
        problem = "has seen validation images, as its validation.* settings differ"
    else:
        return
    raise InputError(
        f"the generator {run.path} {problem}; "
        "give one that matches this run, or leave method.generator out to train one"
    )
