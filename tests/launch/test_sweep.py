"""`unstyle sweep`, on a real Ray Tune."""

import json
import os
import signal
from contextlib import suppress
from functools import partial

import psutil

from tests.support import (
    TINY,
    assert_same_run,
    command,
    has_ended,
    journal,
    last_line,
    run,
    start,
    succeed,
    train_command,
    wait_until,
)

SETTINGS = TINY | {"steps": 24, "timeout": 15}
SWEEP = """
data: {shards}
methods: [sagnet, {{method: erm, settings: {{optimizer.lr: 1e38}}}}]
targets: [striped]
seeds: [0]
settings: {settings}
search: {{method.lambda_adv: [0.01, 0.1]}}
"""


def family_of(process):
    return psutil.Process(process.pid).children(recursive=True)


def writer_of(out, process):
    for own in family_of(process):
        with suppress(psutil.NoSuchProcess):
            if any(file.path == str(out / ".writer.lock") for file in own.open_files()):
                return own
    return None


def test_a_sweep_outlasts_ctrl_c_lost_trials_and_a_failure(shards, tmp_path):
    file, out = tmp_path / "sweep.yaml", tmp_path / "sweep"
    file.write_text(SWEEP.format(shards=shards, settings=json.dumps(SETTINGS)))
    # With one thread, as each trial has.
    words, alone = command("sweep", file, "--out", out), os.environ | {"OMP_NUM_THREADS": "1"}
    first = out / "runs/sagnet/striped/lambda_adv=0.01/seed-0"

    with start(words) as process:
        wait_until(lambda: journal(first), process)
        family = family_of(process)
        os.killpg(process.pid, signal.SIGINT)
        assert "stopped; repeat the command" in process.communicate()[1]
    assert process.returncode == 130
    wait_until(lambda: all(map(has_ended, family)), seconds=60)
    assert "missing" in succeed(command("report", out)).stdout

    with start(words) as process:
        family = []
        for number in (signal.SIGSTOP, signal.SIGKILL):
            wait_until(lambda: writer_of(first, process), process)
            victim = writer_of(first, process)
            family += family_of(process)
            victim.send_signal(number)
            wait_until(partial(has_ended, victim), process)
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert "has not answered for 15 s" in errors
    assert errors.count("its process died; trying again") >= 2
    assert "1 of the runs failed" in errors.splitlines()[-1]
    wait_until(lambda: all(map(has_ended, family)), seconds=60)
    assert len(list(out.rglob("result.json"))) == 2
    assert not list(first.glob("checkpoints/*"))
    succeed(
        train_command(shards, tmp_path / "run", "method.lambda_adv=0.01", **SETTINGS), env=alone
    )
    assert_same_run(first, tmp_path / "run")

    file.write_text(file.read_text().replace(", {method: erm, settings: {optimizer.lr: 1e38}}", ""))
    process = succeed(words)
    assert "Ray" not in process.stderr  # nothing is missing
    assert "method.lambda_adv" in process.stdout


def test_trials_that_cannot_fit_are_refused(shards, tmp_path):
    file = tmp_path / "sweep.yaml"
    file.write_text(SWEEP.format(shards=shards, settings=json.dumps(TINY)) + "cpus: 10000")
    process = run(command("sweep", file, "--out", tmp_path / "out"))
    assert process.returncode == 2
    assert "need 10000 CPU each" in last_line(process)
