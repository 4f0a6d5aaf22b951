"""A real S3 server, SeaweedFS, that listens on one address."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import free_ports, run, wait_until

_SERVICES = ("master", "volume", "filer", "s3")
_PROBE = """if True:
    import fsspec
    store = fsspec.filesystem("s3", use_listings_cache=False)
    store.exists("bucket") or store.mkdir("bucket")
    store.pipe_file("bucket/probe", b"probe")
"""


class ObjectStore:
    """`prefix` goes before each command, to put it in a network namespace."""

    def __init__(self, folder, address="127.0.0.1", prefix=()):
        if not shutil.which("weed"):
            pytest.skip("needs weed, from conda-forge's seaweedfs")
        self._folder, self._prefix = folder, list(prefix)
        keys = {"accessKey": "tester", "secretKey": "not-a-secret"}
        user = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        flags = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self._words = [
            *("weed", "server", "-s3", f"-s3.config={folder}/s3.json", f"-dir={folder}"),
            *(f"-ip={address}", "-master.telemetry=false", "-s3.port.iceberg=0"),
            *("-master.electionTimeout=1s", "-master.volumeSizeLimitMB=1000", "-volume.max=30"),
            *(f"-{service}.localSocket={folder}/{service}.sock" for service in ("filer", "s3")),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{address}:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": keys["accessKey"],
            "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",  # so that an outage shows at once
        }

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._server = subprocess.Popen(self._prefix + self._words, stdout=log, stderr=log)
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        probe = [*self._prefix, "env", *variables, sys.executable, "-c", _PROBE]
        wait_until(lambda: run(probe).returncode == 0, seconds=120)

    def kill(self):
        self._server.kill()
        self._server.wait()
