"""Running a sweep's trials on Ray Tune, in processes that go on from one trial to the next."""

import gc
import logging
import os
import pickle
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from unstyle.core.errors import LostWorkerError, TrainingError, UnstyleError, first_line
from unstyle.launch.cluster.mailbox import Context, courier_for
from unstyle.launch.cluster.messages import Ended, Start
from unstyle.launch.cluster.nodes import Allotment
from unstyle.launch.job import Job

if TYPE_CHECKING:
    from unstyle.launch.workspace import Workspace

log = logging.getLogger(__name__)

_SECONDS_OF_PATIENCE = 60
# A trial that only waits for its workers must not take the CPU that they need.
_NEXT_TO_NOTHING = {"memory": 1}


class _Feed(tune.search.Searcher):  # type: ignore[misc]
    """Hands Tune the trials that the supervisor sends, and tells it how they end."""

    def __init__(self, starts: SimpleQueue[Start], news: SimpleQueue[object], most: int) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self._starts, self._news, self._most = starts, news, most
        self._names: dict[str, str] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if len(self._names) == self._most or (self._names and self._starts.empty()):
            return None
        start = self._starts.get()
        self._names[trial_id] = start.name
        return {"start": pickle.dumps(start).hex()}  # as text, which Tune leaves alone

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        lost = LostWorkerError("its process died; repeat the command to resume")
        failure = lost if error else pickle.loads(bytes.fromhex(result["failure"]))
        self._news.put(Ended(self._names.pop(trial_id), failure))

    def save(self, checkpoint_path: str) -> None:
        """A sweep's state is in its run folders."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Patience(tune.Callback):  # type: ignore[misc]
    """Tune would wait for room without a word."""

    def __init__(self) -> None:
        self._quiet_until = time.monotonic() + _SECONDS_OF_PATIENCE

    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _SECONDS_OF_PATIENCE
            if not any(trial.status == "RUNNING" for trial in trials):
                log.warning("No run has room; waiting for nodes, or for other work to end")


def tune_trials(
    context: Context, allotment: Allotment, starts: SimpleQueue[Start], news: SimpleQueue[object]
) -> None:
    """Runs for as long as the driver does."""
    alone = allotment.workers == 1
    os.environ.update(
        TUNE_MAX_PENDING_TRIALS_PG=str(allotment.slots),
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
    )

    class Trial(tune.Trainable):  # type: ignore[misc]
        def step(self) -> dict[str, Any]:
            start = pickle.loads(bytes.fromhex(self.config["start"]))
            failure = _conduct(context, allotment, start)
            return {"done": True, "failure": pickle.dumps(failure).hex()}

        def reset_config(self, new_config: dict[str, Any]) -> bool:
            return True

    bundle = allotment.resources if alone else _NEXT_TO_NOTHING
    # Tune keeps a finished trial's process only if another trial is waiting for one.
    feed = _Feed(starts, news, most=(1 + alone) * allotment.slots)
    tune.Tuner(
        tune.with_resources(Trial, tune.PlacementGroupFactory([bundle])),
        tune_config=tune.TuneConfig(
            search_alg=feed,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            storage_path=str(context.scratch),
            verbose=0,
            callbacks=[_Patience()],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    raise TrainingError("Ray Tune ended early; see workers.log, and repeat the command")


def _conduct(context: Context, allotment: Allotment, start: Start) -> UnstyleError | None:
    context.move_in()
    gc.collect()  # the last trial's modules and optimizers hold each other in cycles
    address = ray.util.get_node_ip_address()
    with courier_for(context, lone_name=f"a trial on {address}") as courier:
        stop = courier.stopping.is_set
        execute = partial(
            _here if allotment.workers == 1 else _on_workers, context, allotment, stop
        )
        try:
            return None if stop() else pickle.loads(start.task)(_workspace(), execute)
        except UnstyleError as error:
            return error.with_traceback(None)
        except Exception as error:
            traceback.print_exc()
            failure = TrainingError(f"{first_line(error)}; see workers.log")
            courier.news.put(Ended(start.name, failure))
    os._exit(1)  # after a CUDA fault, every later trial in this process would fail too


def _here(context: Context, allotment: Allotment, stop: Callable[[], bool], job: Job) -> None:
    import torch

    from unstyle.core.ranks import Ranks
    from unstyle.launch.worker import work

    torch.set_num_threads(allotment.threads)
    room = allotment.seats.get(ray.get_runtime_context().get_node_id(), 1)
    address, share = ray.util.get_node_ip_address(), allotment.gpus or 1
    seat = replace(job.seat, address=address, neighbours=room, gpu_share=share)
    work(job, seat, Ranks(), stop, workspace=_workspace())


def _on_workers(context: Context, _: Allotment, stop: Callable[[], bool], job: Job) -> None:
    from unstyle.launch.cluster.training import fit
    from unstyle.launch.worker import work

    demand = replace(context.mission.demand, worker_counts=job.worker_counts)
    if failure := fit(context, pickle.dumps(partial(work, job)), demand, stop):
        raise failure


@cache
def _workspace() -> "Workspace":
    from unstyle.launch.workspace import Workspace

    return Workspace()
