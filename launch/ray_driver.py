"""The process that owns a local Ray and runs a job on Ray Train. `supervisor` starts it."""

import os
import sys
import tempfile
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from unstyle.core.errors import TrainingError, UnstyleError, first_line
from unstyle.launch.job import Job
from unstyle.launch.local_ray import confine_ray
from unstyle.shards.parallel import usable_cores

_OBJECT_STORE_BYTES = 80 * 2**20  # the least that Ray allows; no data passes through it


def main(descriptor: int) -> None:
    """Receive a job, send back its failure or None, and end Ray once the pipe closes."""
    os.set_inheritable(descriptor, False)
    supervisor = Connection(descriptor)
    job: Job = supervisor.recv()
    users_home = str(Path.home())
    # Ray's sockets live here, and their paths may have only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        confine_ray(Path(home))
        import ray

        ray.init(
            address="local",
            num_cpus=job.workers,
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            _temp_dir=home,
        )
        try:
            threading.Thread(
                target=lambda: supervisor.send(_fit(job, home, users_home)), daemon=True
            ).start()
            supervisor.poll(None)
        finally:
            ray.shutdown(wait_for_processes=True)


def _fit(job: Job, storage: str, users_home: str) -> UnstyleError | None:
    try:
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        from unstyle.core.devices import choose_device

        TorchTrainer(
            lambda: _work(job, users_home),
            scaling_config=ScalingConfig(
                num_workers=job.workers,
                use_gpu=choose_device(job.settings.device).type == "cuda",
            ),
            run_config=RunConfig(storage_path=storage),
        ).fit()
    except Exception as error:  # whatever it is, the supervisor is waiting to hear of it
        traceback.print_exc()
        causes = list(getattr(error, "worker_failures", {}).values()) or [error]
        return next(
            (cause for cause in causes if isinstance(cause, UnstyleError)),
            TrainingError(
                f"a worker failed ({first_line(causes[0])}); see {job.run.worker_output}, "
                "and repeat the command to resume"
            ),
        )
    return None


def _work(job: Job, users_home: str) -> None:
    os.environ["HOME"] = users_home  # where compilers keep their caches
    import torch

    from unstyle.launch.worker import work

    torch.set_num_threads(max(1, usable_cores() // job.workers))
    work(job, job.run.stop_request.exists)


if __name__ == "__main__":
    main(int(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # the training thread may be waiting for a Ray that is gone
