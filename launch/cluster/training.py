"""Running a task's ranks on Ray Train, and again after the loss of one."""

import logging
import os
import pickle
import socket
import threading
import traceback
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from unstyle.core.errors import LostWorkerError, TrainingError, UnstyleError, first_line
from unstyle.launch.cluster.mailbox import Context, courier_for
from unstyle.launch.cluster.messages import Demand, Returned
from unstyle.launch.cluster.nodes import Allotment, allot, on_nodes, survey
from unstyle.launch.job import Seat

log = logging.getLogger(__name__)

_SECONDS_TO_REPORT = 20


class _Trainer(DataParallelTrainer):  # type: ignore[misc]
    def _create_default_callbacks(self) -> list[object]:
        # Each starts a process. The cleaner would outlive the driver, whose placements end anyway.
        unused = DatasetsCallback, PlacementGroupCleanerCallback
        return [own for own in super()._create_default_callbacks() if not isinstance(own, unused)]


@dataclass(frozen=True)
class _Attempt:
    context: Context
    task: bytes
    allotment: Allotment
    restarts: int
    name: str


def fit(
    context: Context,
    task: bytes,
    demand: Demand,
    stopping: Callable[[], bool],
    allotment: Allotment | None = None,
) -> UnstyleError | None:
    """Run the workers to their end, and return what stopped them, if anything did."""
    restarts = 0
    while not stopping():
        try:
            allotment = allotment or allot(survey(context.mission), demand, may_shrink=True)
            if restarts:
                log.warning("Restart %d, on %d workers", restarts, allotment.workers)
            _run_workers(_Attempt(context, task, allotment, restarts, uuid.uuid4().hex), demand)
            break
        except TimeoutError:
            log.warning("Waiting for other work on the cluster to leave room")
        except LostWorkerError as error:
            if restarts == demand.max_restarts:
                return error
            log.warning("Lost a worker: %s", str(error).partition(";")[0])
            restarts += 1
        except UnstyleError as error:
            return error
        allotment = None
    return None


def _run_workers(attempt: _Attempt, demand: Demand) -> None:
    allotment = attempt.allotment
    try:
        _Trainer(
            lambda: _run_rank(attempt),
            scaling_config=ScalingConfig(
                num_workers=allotment.workers,
                use_gpu=bool(allotment.gpus),
                resources_per_worker=allotment.resources,
                label_selector=on_nodes(allotment.seats),
                placement_strategy="PACK" if demand.worker_counts else "STRICT_SPREAD",
            ),
            run_config=RunConfig(
                name=attempt.name,
                storage_path=str(attempt.context.scratch),
                failure_config=FailureConfig(controller_failure_limit=0),
            ),
        ).fit()
    except Exception as error:
        traceback.print_exc()
        raise _explained(error) from error


def _explained(error: Exception) -> Exception:
    if isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError):
        return TimeoutError()
    failures = getattr(error, "worker_failures", {})
    # When one rank gives up, the others see only that it is gone.
    ours = [cause for cause in failures.values() if isinstance(cause, UnstyleError)]
    if ours:
        return min(ours, key=lambda cause: isinstance(cause, LostWorkerError))
    who = f"rank {min(failures)}" if failures else "a worker"
    return LostWorkerError(f"{who} died; see workers.log, and repeat the command to resume")


def _run_rank(attempt: _Attempt) -> None:
    context, train = attempt.context, ray.train.get_context()
    context.move_in()
    import torch
    from ray.train.torch import get_device

    from unstyle.launch.team import take_part

    torch.set_num_threads(attempt.allotment.threads)
    room = attempt.allotment.seats[ray.get_runtime_context().get_node_id()]
    seat = Seat(
        rank=train.get_world_rank(),
        count=train.get_world_size(),
        address=ray.util.get_node_ip_address(),
        local_rank=train.get_local_rank(),
        neighbours=room if context.mission.is_sweep else train.get_local_world_size(),
        gpu=get_device().index if attempt.allotment.gpus else None,
        restarts=attempt.restarts,
    )
    task, timeout = pickle.loads(attempt.task), context.mission.demand.timeout
    with ExitStack() as stack:
        stack.push(_leave_after_failure)
        store = _meet(attempt, seat, timeout)
        if seat.rank:
            take_part(seat, store, timeout, lambda ranks: task(seat, ranks, lambda: False, []))
            return
        lone_name = f"rank 0 on {seat.address}" if seat.count == 1 else None
        courier = stack.enter_context(courier_for(context, lone_name=lone_name))
        stop = courier.stopping.is_set
        value = take_part(seat, store, timeout, lambda ranks: task(seat, ranks, stop, [courier]))
        if not context.mission.is_sweep:
            courier.news.put(Returned(value))


def _meet(attempt: _Attempt, seat: Seat, timeout: float) -> Any:
    """The ranks' store. TorchTrainer's would listen on every interface, even on one machine."""
    import torch.distributed as dist

    if attempt.context.mission.address is None:
        return dist.FileStore(str(attempt.context.scratch / f"{attempt.name}.store"), -1)
    patience = timedelta(seconds=timeout)
    if seat.rank:
        host, port = broadcast_from_rank_zero(None)
        return dist.TCPStore(host, port, timeout=patience)
    listener = socket.create_server((seat.address, 0))
    host, port = listener.getsockname()
    store = dist.TCPStore(host, port, None, True, patience, master_listen_fd=listener.detach())
    broadcast_from_rank_zero((host, port))
    return store


def _leave_after_failure(_kind: object, error: BaseException | None, _trace: object) -> None:
    """Report a failure in one line. Behind a cut link no one ends us, and we may hold a lock."""
    if error is None:
        return
    leaving = threading.Timer(_SECONDS_TO_REPORT, os._exit, [1])
    leaving.daemon = True
    leaving.start()
    if not isinstance(error, UnstyleError | ray.exceptions.RayError):
        traceback.print_exception(error)
        raise TrainingError(f"a worker failed ({first_line(error)}); see workers.log") from None
