"""`train`: check a request, and hand it to this process, to Ray, or to a launcher's ranks."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unstyle.core.errors import InputError, StoppedError
from unstyle.core.events import Observer
from unstyle.core.places import locate
from unstyle.launch.job import Job, Seat
from unstyle.launch.launchers import launched_count
from unstyle.launch.names import listed
from unstyle.launch.request import plan_job
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.signals import StopRequest, stop_on_signals
from unstyle.monitoring.terminal import TrainingDisplay
from unstyle.shards.dataset import ShardSet

if TYPE_CHECKING:
    from unstyle.core.ranks import Ranks

Execute = Callable[[Job, StopRequest, Sequence[Observer]], None]


def train(
    method: str,
    *,
    data: str | Path,
    target: str,
    out: str | Path,
    sources: str | Sequence[str] | None = None,
    protocol: str | None = None,
    config: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Train `method` on packed `data` and score it on the domain `target`.

    Repeating a call resumes its run, or returns the result if it has finished. Under torchrun or
    srun, each process that makes the call is one of the workers.

    Args:
        data: A folder, or a URL such as `s3://bucket/pacs`.
        out: The run folder, which may be such a URL too.
        sources: The domains to train on; by default, all but the target.
        protocol: The named settings to start from; by default, those of the method's paper.
        config: A YAML file of settings, which override the protocol's.
        workers: Processes that share each batch, one for each GPU; by default, one.
        address: The Ray cluster that this machine is a node of: `auto`, or its head's HOST:PORT.
        settings: Settings that override the file's, nested or under dotted keys.
        progress: Whether to show progress on standard error.

    Returns:
        The content of the run's `result.json`.

    Raises:
        InputError: The request cannot be met.
        TrainingError: A loss was not finite, or a worker or the storage failed.
        StoppedError: SIGTERM or Ctrl-C came, and a checkpoint was written.
    """
    launched = launched_count()
    if launched and (address or workers not in (None, launched)):
        raise InputError(
            f"a launcher has started {launched} workers; leave --workers and --address out"
        )
    shards = ShardSet(locate(data))
    job = plan_job(
        method,
        shards,
        target,
        RunFolder(locate(out)),
        sources=listed(sources),
        protocol=protocol,
        file=Path(config) if config else None,
        workers=(launched or 1) if workers is None else workers,
        settings=settings or {},
    )
    stop = StopRequest()
    if launched:
        result = _as_launched_rank(job, shards, stop, progress)
    else:
        from unstyle.launch.stages import carry_out

        execute = (
            partial(_on_ray, address) if address or job.workers > 1 else partial(_here, shards)
        )
        result = carry_out(job, shards, partial(_interruptibly, execute, stop, progress))
    if result is None:
        saved = "wrote a checkpoint and " if job.run.has_checkpoint() else ""
        raise StoppedError(f"{saved}stopped; repeat the command to go on", stop.number)
    return result


def _interruptibly(execute: Execute, stop: StopRequest, progress: bool, job: Job) -> None:
    display = TrainingDisplay(job.method, job.settings.steps)
    with closing(display), stop_on_signals(stop):
        execute(job, stop, [display] if progress else [])


def _here(shards: ShardSet, job: Job, stop: StopRequest, observers: Sequence[Observer]) -> None:
    from unstyle.core.ranks import Ranks
    from unstyle.launch.worker import work
    from unstyle.launch.workspace import Workspace

    work(job, Seat(), Ranks(), stop, observers, Workspace(shards))


def _on_ray(
    address: str | None, job: Job, stop: StopRequest, observers: Sequence[Observer]
) -> None:
    from unstyle.launch.cluster.messages import demand_of
    from unstyle.launch.cluster.supervisor import run_on_ray
    from unstyle.launch.worker import work

    run_on_ray(partial(work, job), demand_of(job), address, job.run.worker_output, stop, observers)


def _as_launched_rank(
    job: Job, shards: ShardSet, stop: StopRequest, progress: bool
) -> dict[str, Any] | None:
    from unstyle.launch.launchers import join_launched_ranks
    from unstyle.launch.stages import carry_out
    from unstyle.launch.worker import work
    from unstyle.launch.workspace import Workspace

    def take_part(seat: Seat, ranks: "Ranks") -> dict[str, Any] | None:
        def execute(job: Job, stop: StopRequest, observers: Sequence[Observer]) -> None:
            work(job, seat, ranks, stop, observers, Workspace(shards))

        shown = partial(_interruptibly, execute, stop, progress and ranks.is_first)
        return carry_out(job, shards, shown, ranks.on_first)

    with stop_on_signals(stop):  # the work is on another thread, which cannot ask for them
        return join_launched_ranks(take_part, job.settings.device, job.settings.timeout)
