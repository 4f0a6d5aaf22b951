"""The process that owns a private Ray, confined to this machine. `supervisor` starts it."""

import os
import site
import socket
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from pathlib import Path


def main(descriptor: int) -> None:
    """Receive a launch, send back its failure or None, and end Ray once the pipe closes."""
    os.set_inheritable(descriptor, False)
    supervisor = Connection(descriptor)
    launch = supervisor.recv()
    # Ray's sockets live here, and their paths may have only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        confine_ray(Path(home))
        from unstyle.launch.ray_train import fit, running_ray

        with running_ray(launch, Path(home)):
            threading.Thread(
                target=lambda: supervisor.send(fit(launch, Path(home))), daemon=True
            ).start()
            supervisor.poll(None)


def confine_ray(home: Path) -> None:
    """Set this process's environment, before it imports Ray. `home` is a private, empty folder."""
    # Without this file in its home, Ray asks cloud metadata addresses where it is running, even
    # with usage statistics and the dashboard off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # a user's cluster
        os.environ.pop(name, None)
    _, loopback = socket.if_nameindex()[0]
    os.environ.update(
        PYTHONUSERBASE=site.getuserbase(),
        HOME=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        # Ray then uses 127.0.0.1, and skips a route look-up toward a public address.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # Other users of the machine can reach loopback, and Ray runs whatever it is sent.
        RAY_AUTH_MODE="token",
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
        # Helpers for clusters, each of which is one more process to start.
        RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",
        RAY_TRAIN_METRICS_ENABLED="0",
    )


if __name__ == "__main__":
    main(int(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # the training thread may be waiting for a Ray that is gone
