"""Ranks that torchrun or srun has started, and the watchdog between them."""

import os
import re
import signal
import sys
import time
from contextlib import ExitStack

import torch.distributed as dist

from tests.support import (
    TINY_GAN,
    assert_same_run,
    command,
    free_ports,
    newest_step,
    run,
    start,
    succeed,
    train_command,
    wait_until,
)
from unstyle.core.ranks import Exchanges
from unstyle.launch.job import Seat
from unstyle.launch.watchdog import Watchdog

GAN = TINY_GAN | {"steps": 16, "checkpoint_every": 2, "timeout": 15}


def as_slurm_tasks(words, stack):
    """Two processes with the variables that srun sets."""
    [port] = free_ports(1)
    shared = {"SLURM_STEP_NUM_TASKS": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    shared = os.environ | shared | {"OMP_NUM_THREADS": "1"}
    tasks = []
    for rank in "01":
        own = shared | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}
        tasks.append(stack.enter_context(start(words, env=own)))
        stack.callback(tasks[-1].kill)
    return tasks


def test_lost_ranks_are_named_and_any_launcher_resumes(shards, tmp_path):
    [port] = free_ports(1)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    printed = succeed([*torchrun, *train_command(shards, tmp_path / "whole", **GAN)[1:]]).stdout
    assert printed.count("images/s") == 1

    out = tmp_path / "broken"
    words = train_command(shards, out, **GAN)
    for victim, number, complaint in [
        (0, signal.SIGSTOP, "rank 0 on 127.0.0.1 has not answered for 15 s"),
        (1, signal.SIGKILL, "rank 1 on 127.0.0.1 is gone"),
    ]:
        with ExitStack() as stack:
            tasks, before = as_slurm_tasks(words, stack), newest_step(out)
            wait_until(lambda before=before: newest_step(out) > before, tasks[0])
            tasks.pop(victim).send_signal(number)
            assert tasks[0].communicate()[1].splitlines()[-1].startswith(f"unstyle: {complaint};")
            assert tasks[0].returncode == 1
    with ExitStack() as stack:
        assert [task.wait() for task in as_slurm_tasks(words, stack)] == [0, 0]
    assert_same_run(out, tmp_path / "whole")


def test_a_rank_that_lives_but_never_arrives_is_named():
    store, exchanges = dist.HashStore(), [Exchanges() for _ in range(3)]
    dogs = [Watchdog(Seat(n, 3, f"node{n}"), store, exchanges[n], timeout=5) for n in range(3)]
    with exchanges[0].one(), exchanges[2].one():
        time.sleep(1)
        assert dogs[0].complaint() is None
        wait_until(dogs[0].complaint)
        assert dogs[0].complaint() == "rank 1 on node1 has kept the others waiting for 5 s"
    assert dogs[0].complaint() is None
    for dog in dogs:
        dog.close()


def test_doctor_names_what_to_fix_and_nothing_else(tmp_path):
    process = run(command("doctor", "--data", tmp_path, "--out", tmp_path))
    assert process.returncode == 1
    assert process.stdout.count(" ok ") == 6
    assert process.stdout.index("versions") < process.stdout.index("collectives")
    assert re.search(r"data +FIX +cannot read .* `unstyle pack`", process.stdout)
    assert not list(tmp_path.iterdir())
