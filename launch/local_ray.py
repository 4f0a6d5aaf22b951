"""The environment in which Ray stays on this machine."""

import os
import site
import socket
from pathlib import Path


def confine_ray(home: Path) -> None:
    """Set this process's environment, before it imports Ray. `home` is a private, empty folder."""
    # Without this file in its home, Ray asks cloud metadata addresses where it is running, even
    # with usage statistics and the dashboard off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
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
    )
