"""Real processes, ended by real signals."""

import os
import random
import signal
import time

import pytest

from tests.support import (
    assert_same_run,
    journal,
    newest_step,
    start,
    succeed,
    train_command,
    wait_until,
)

SETTINGS = {"steps": 24, "checkpoint_every": 3}


@pytest.fixture(scope="module")
def unbroken(shards, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    succeed(train_command(shards, out, **SETTINGS | {"checkpoint_every": 100}))
    return out


def test_kill_9_at_random_moments_and_inside_saves(shards, unbroken, tmp_path):
    words = train_command(shards, tmp_path, **SETTINGS)
    moments = random.Random(0)
    torn_saves = 0
    for inside_a_save in (True, False, True, False, True):
        before = newest_step(tmp_path)
        with start(words) as process:
            wait_until(lambda before=before: newest_step(tmp_path) > before, process)
            if inside_a_save:
                wait_until(lambda: any(tmp_path.glob("checkpoints/.*.partial")), process)
            else:
                time.sleep(moments.uniform(0, 0.3))
            process.kill()
        torn_saves += any(tmp_path.glob("checkpoints/.*.partial"))
    assert torn_saves
    assert "Resuming after step" in succeed(words).stderr
    assert_same_run(tmp_path, unbroken)


def test_sigterm_and_ctrl_c_write_a_checkpoint(shards, unbroken, tmp_path):
    words = train_command(shards, tmp_path, **SETTINGS | {"checkpoint_every": 100})
    for number in (signal.SIGTERM, signal.SIGINT):
        before = newest_step(tmp_path)
        with start(words) as process:
            wait_until(lambda before=before: len(journal(tmp_path)) > before, process)
            os.killpg(process.pid, number)
            assert "wrote a checkpoint and stopped" in process.communicate()[1]
        assert process.returncode == 128 + number
        assert before < newest_step(tmp_path) == len(journal(tmp_path)) < SETTINGS["steps"]
    succeed(words)
    assert_same_run(tmp_path, unbroken)
