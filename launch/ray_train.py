"""Running a job's ranks on Ray Train. Import this only after `local_ray.confine_ray`."""

import os
import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray.train import RunConfig, ScalingConfig
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from unstyle.core.errors import TrainingError, UnstyleError, first_line
from unstyle.launch.job import Launch
from unstyle.shards.parallel import usable_cores

_OBJECT_STORE_BYTES = 80 * 2**20  # the least that Ray allows; no data passes through it


class _Trainer(DataParallelTrainer):  # type: ignore[misc]
    def _create_default_callbacks(self) -> list[object]:
        # This Ray ends with the run. Its cleaner would only ask the absent dashboard every second.
        callbacks = super()._create_default_callbacks()
        return [own for own in callbacks if not isinstance(own, PlacementGroupCleanerCallback)]


@contextmanager
def running_ray(launch: Launch, scratch: Path) -> Iterator[None]:
    # NCCL copies directly between GPUs only if each worker can see the others'.
    os.environ["TRAIN_ENABLE_SHARE_CUDA_VISIBLE_DEVICES"] = "1"
    ray.init(
        address="local",
        num_cpus=launch.workers,
        include_dashboard=False,
        object_store_memory=_OBJECT_STORE_BYTES,
        _temp_dir=str(scratch),
    )
    try:
        yield
    finally:
        ray.shutdown(wait_for_processes=True)


def fit(launch: Launch, scratch: Path) -> UnstyleError | None:
    """Run the workers to their end, and return what stopped them, if anything did."""
    try:
        _Trainer(
            lambda: _run_rank(launch, scratch / "rendezvous"),
            scaling_config=ScalingConfig(num_workers=launch.workers, use_gpu=launch.on_gpus),
            run_config=RunConfig(storage_path=str(scratch)),
        ).fit()
    except Exception as error:  # whatever it is, the supervisor is waiting to hear of it
        traceback.print_exc()
        causes = list(getattr(error, "worker_failures", {}).values()) or [error]
        return next(
            (cause for cause in causes if isinstance(cause, UnstyleError)),
            TrainingError(
                f"a worker failed ({first_line(causes[0])}); see workers.log in the run folder, "
                "and repeat the command to resume"
            ),
        )
    return None


def _run_rank(launch: Launch, rendezvous: Path) -> None:
    os.environ["HOME"] = str(launch.users_home)  # where compilers keep their caches
    import torch
    import torch.distributed as dist
    from ray.train.torch import get_device

    from unstyle.launch.worker import work

    torch.set_num_threads(max(1, usable_cores() // launch.workers))
    if launch.on_gpus:
        torch.cuda.set_device(get_device())
    # The ranks meet in a file. TorchTrainer would have them meet in torch's TCP store, which
    # listens on every interface and asks the name server about each client.
    dist.init_process_group(
        "nccl" if launch.on_gpus else "gloo",
        init_method=rendezvous.as_uri(),
        rank=ray.train.get_context().get_world_rank(),
        world_size=launch.workers,
    )
    job = pickle.loads(launch.pickled_job)
    work(job, job.run.stop_request.exists)
