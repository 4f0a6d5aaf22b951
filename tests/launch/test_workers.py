"""`--workers`, on a real Ray."""

import json
import os
import re
import shlex
import shutil
import signal

import psutil
import pytest

from tests.support import (
    assert_same_run,
    has_ended,
    journal,
    run,
    start,
    succeed,
    train_command,
    wait_until,
)
from unstyle.core.checkpoints import checkpoint_paths

SETTINGS = {"steps": 14, "checkpoint_every": 100}
NAMESPACE = ["unshare", "--map-root-user", "--net"]


def two_workers(shards, out, **settings):
    return train_command(shards, out, "--workers", 2, **SETTINGS | settings)


def assert_all_end(processes):
    assert len(processes) > 4
    wait_until(lambda: all(map(has_ended, processes)), seconds=60)


def test_ray_contacts_nothing_outside_the_machine(shards, tmp_path):
    if (
        not all(map(shutil.which, ["unshare", "strace", "ip"]))
        or run([*NAMESPACE, "true"]).returncode
    ):
        pytest.skip("needs strace, ip, and the right to make a network namespace")
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    words = [*strace, "-o", str(trace), *two_workers(shards, tmp_path / "run", steps=2)]
    # The namespace has no route out, so a regression would be seen and would reach no one.
    cluster = os.environ | {"RAY_ADDRESS": "http://192.0.2.1:8265"}
    succeed([*NAMESPACE, "sh", "-c", f"ip link set lo up && {shlex.join(words)}"], env=cluster)
    assert "Failed" not in (tmp_path / "run/workers.log").read_text()
    calls = trace.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in calls


def test_two_workers_resume_exactly_after_ctrl_c_and_kill_9(shards, tmp_path):
    unbroken, out = tmp_path / "unbroken", tmp_path / "broken"
    assert "workers=2" in succeed(two_workers(shards, unbroken)).stderr
    result = json.loads((unbroken / "result.json").read_text())
    assert result["setup"]["zero_stage"] == 2
    assert result["domains"]["striped"]["images"] == 40

    with start(two_workers(shards, out)) as process:
        wait_until(lambda: journal(out), process)
        family = psutil.Process(process.pid).children(recursive=True)
        listening = {
            s.laddr.ip for p in family for s in p.net_connections() if s.status == "LISTEN"
        }
        os.killpg(process.pid, signal.SIGINT)
        assert "wrote a checkpoint and stopped" in process.communicate()[1]
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert_all_end(family)
    [checkpoint] = checkpoint_paths(out / "checkpoints")

    with start(two_workers(shards, out, checkpoint_every=2)) as process:
        wait_until(lambda: checkpoint_paths(out / "checkpoints") != [checkpoint], process)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert_all_end(family)
    assert not (out / "result.json").exists()

    alone = shutil.copytree(out, tmp_path / "alone")
    assert "Resuming after step" in succeed(train_command(shards, alone, **SETTINGS)).stderr
    succeed(two_workers(shards, out))
    assert_same_run(out, unbroken)


def test_a_workers_failure_reaches_the_user_as_one_line(shards, tmp_path):
    process = run(two_workers(shards, tmp_path, **{"optimizer.lr": 1e38}))
    assert process.returncode == 1
    assert re.match(r"unstyle: loss/\w+ is not finite at step 2", process.stderr.splitlines()[-1])
    assert "Traceback" not in process.stderr
