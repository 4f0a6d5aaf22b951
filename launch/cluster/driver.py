"""The process that is Ray's driver. `supervisor` starts it, and it ends when their pipe closes."""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from unstyle.core.errors import TrainingError, UnstyleError, first_line
from unstyle.launch.cluster.messages import Ended


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    supervisor = Connection(descriptor)
    mission = supervisor.recv()
    logging.getLogger("unstyle").setLevel(logging.INFO)
    # A private Ray's sockets live here, and their paths may have only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as name:
        os.environ.update(
            RAY_USAGE_STATS_ENABLED="0",
            # Helpers that unstyle has no use for, each of which is one more process to start.
            RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",
            RAY_TRAIN_METRICS_ENABLED="0",
            RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.5",
            # NCCL copies directly between GPUs only if each worker can see the others'.
            TRAIN_ENABLE_SHARE_CUDA_VISIBLE_DEVICES="1",
        )
        if mission.address is None:
            confine_ray(Path(name))
        else:
            # Ray makes 20 tries to reach a head, of up to 40 s each, and hears no signal meanwhile.
            os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "2")
        try:
            from unstyle.launch.cluster.session import serve

            serve(mission, supervisor, Path(name))
        except Exception as error:  # whatever it is, the supervisor is waiting to hear of it
            traceback.print_exc()
            failure = TrainingError(f"Ray failed ({first_line(error)}); repeat the command")
            with suppress(OSError):
                supervisor.send(Ended(None, error if isinstance(error, UnstyleError) else failure))
                while True:  # so that the supervisor's own sending does not fail first
                    supervisor.recv_bytes()


def confine_ray(home: Path) -> None:
    """Keep a Ray that this process has yet to import to itself. `home` is private and empty."""
    # Without this file in its home, Ray asks cloud metadata addresses where it is running, even
    # with usage statistics and the dashboard off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # a user's cluster
        os.environ.pop(name, None)
    _, loopback = socket.if_nameindex()[0]
    os.environ.update(
        PYTHONUSERBASE=site.getuserbase(),
        HOME=str(home),
        # Ray then uses 127.0.0.1, and skips a route look-up toward a public address.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # Other users of the machine can reach loopback, and Ray runs whatever it is sent.
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_worker_niceness="0",  # or anything else on the machine would starve the workers
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
    )


if __name__ == "__main__":
    with suppress(EOFError):
        main(int(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # a thread may be waiting for a Ray that is gone
