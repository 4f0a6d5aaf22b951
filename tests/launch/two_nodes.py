"""A Ray cluster of two nodes: network namespaces that are joined to nothing but each other."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import has_ended, run, succeed, wait_until

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{HEAD}:6379"
DASHBOARD = "http://127.0.0.1:8265"


class TwoNodes:
    """Of /tmp, the second node sees only the folder `shared`."""

    def __init__(self, shared):
        if os.getuid() or not shutil.which("ip") or run(["unshare", "--net", "true"]).returncode:
            pytest.skip("needs ip, and root's right to make network namespaces")
        self.shared = shared
        self.names = {HEAD: f"unstyle-{os.getpid()}-a", OTHER: f"unstyle-{os.getpid()}-b"}
        self._home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "0123456789abcdef",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_health_check_timeout_ms": "3000",  # to give a lost node up sooner
            "RAY_worker_niceness": "0",
            "HOME": str(shared / "home"),
        }
        (shared / "home").mkdir()
        (shared / "home/ray_bootstrap_config.yaml").write_text("{}\n")

    def connect(self):
        first, second = self.names.values()
        for name in (first, second):
            succeed(["ip", "netns", "add", name])
        succeed(
            [
                "ip",
                "-n",
                first,
                "link",
                "add",
                "wire",
                "type",
                "veth",
                "peer",
                "wire",
                "netns",
                second,
            ]
        )
        for address, name in self.names.items():
            succeed(["ip", "-n", name, "address", "add", f"{address}/24", "dev", "wire"])
            succeed(["ip", "-n", name, "link", "set", "lo", "up"])
            succeed(["ip", "-n", name, "link", "set", "wire", "up"])

    def on(self, node, words=()):
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        cache = f"UNSTYLE_CACHE={self.shared}/cache-{node}"
        return ["ip", "netns", "exec", self.names[node], "env", *variables, cache, *map(str, words)]

    def start_ray(self, node):
        words = ["ray", "start", f"--node-ip-address={node}", "--num-cpus=1"]
        words += [f"--object-store-memory={80 * 2**20}"]
        if node == HEAD:
            words += ["--head", f"--temp-dir={self._home}"]
        else:
            shared = shlex.quote(str(self.shared))
            hide = f"mount --rbind {shared} /mnt && mount -t tmpfs tmpfs /tmp && mkdir -p {shared}"
            script = f'{hide} && mount --rbind /mnt {shared} && exec "$@"'
            words = ["sh", "-c", script, "sh", *words, f"--address={ADDRESS}"]
        with (self.shared / "ray.log").open("a") as log:
            subprocess.run(self.on(node, words), stdout=log, stderr=log, timeout=300, check=True)

    def set_link(self, state):
        succeed(["ip", "-n", self.names[OTHER], "link", "set", "wire", state])

    def processes(self, node, title=""):
        found = []
        for pid in run(["ip", "netns", "pids", self.names[node]]).stdout.split():
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(int(pid))
                if title in " ".join(process.cmdline()) and not has_ended(process):
                    found.append(process)
        return found

    def kill(self, node):
        def is_empty():
            for process in (found := self.processes(node)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            return not found

        wait_until(is_empty)

    def assert_idle(self):
        titles = ("RayTrainWorker", "TrainController", "Mailbox", "Trainable", "-m unstyle")
        wait_until(
            lambda: not any(self.processes(n, title) for n in self.names for title in titles),
            seconds=60,
        )

    def close(self):
        for node, name in self.names.items():
            self.kill(node)
            run(["ip", "netns", "delete", name])
        shutil.rmtree(self._home)
