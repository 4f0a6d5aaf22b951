"""Two real Ray nodes, and real faults. A run that ends bit for bit as an unbroken one does has
skipped no sample and seen none twice."""

import json
import re
import shutil
import signal
import sys

import pytest
from safetensors.torch import load_file

from tests.launch.two_nodes import ADDRESS, DASHBOARD, HEAD, OTHER, TwoNodes
from tests.object_store import ObjectStore
from tests.support import (
    TINY,
    TINY_GAN,
    assert_same_run,
    command,
    journal,
    last_line,
    newest_step,
    run,
    start,
    succeed,
    train_command,
    wait_until,
)

pytestmark = pytest.mark.cluster

GAN = TINY_GAN | {"steps": 30, "checkpoint_every": 3, "timeout": 20}
# Nothing in this depends on a rank's share of the batch, so one worker does as two would.
UNSHARED = {"method": "erm", "freeze_batch_norm": True, "dropout": 0, "optimizer.lr": 1e-4}
UNSHARED |= {"steps": 16, "checkpoint_every": 4, "timeout": 20}


@pytest.fixture(scope="module")
def nodes(shards, tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")
    nodes = TwoNodes(shared)
    shutil.copytree(shards, shared / "shards")
    (shared / "disk").mkdir()
    succeed(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", shared / "disk"])
    try:
        nodes.connect()
        if shutil.which("weed"):
            nodes.store = ObjectStore(tmp_path_factory.mktemp("store"), HEAD, nodes.on(HEAD))
            nodes.environment |= nodes.store.environment
        nodes.start_ray(HEAD)
        nodes.start_ray(OTHER)
        yield nodes
    finally:
        nodes.close()
        succeed(["umount", shared / "disk"])


@pytest.fixture(autouse=True)
def _leaves_no_process(nodes):
    yield
    nodes.assert_idle()


@pytest.fixture(scope="module")
def local_gan(shards, tmp_path_factory):
    return on_two_local_workers(shards, tmp_path_factory.mktemp("gan"), GAN)


def on_two_local_workers(shards, out, settings):
    one_core = ["taskset", "--cpu-list", "0"]  # for one thread each, as the nodes have
    succeed([*one_core, *train_command(shards, out, "--workers", 2, **settings)])
    return out


def on_cluster(nodes, out, settings, *words, data=None):
    words = ["--workers", 2, "--address", ADDRESS, *words]
    return nodes.on(HEAD, train_command(data or nodes.shared / "shards", out, *words, **settings))


def wait_for_a_checkpoint(out, process):
    before = newest_step(out)
    wait_until(lambda: newest_step(out) > before, process)


def test_doctor_finds_the_cluster_well_and_an_unshared_folder_ill(nodes, tmp_path):
    words = ["doctor", "--address", ADDRESS, "--data", nodes.shared / "shards", "--out", tmp_path]
    process = run(nodes.on(HEAD, command(*words)))
    assert process.returncode == 1
    assert process.stdout.count("ZeRO-2 steps on 2 workers") == 2
    [problem] = [line for line in process.stdout.splitlines() if "FIX" in line]
    assert re.match(r"10\.77\.0\.\d +sharing +FIX +has its own", problem)


def test_what_cannot_be_met_is_refused(nodes, tmp_path):
    for out, words, cause in [
        (nodes.shared / "many", ["--workers", 3], "have room for 2"),
        (nodes.shared / "gpus", ["device=cuda"], "need 1 GPU each"),
        (tmp_path, [], f"the node {OTHER} does not see"),
        (tmp_path, ["--address", f"{HEAD}:1"], "no Ray answers"),
        (tmp_path, ["--address", DASHBOARD.removeprefix("http://")], f"give {DASHBOARD}"),
    ]:
        process = run(on_cluster(nodes, out, {}, *words))
        assert process.returncode == 2
        assert cause in last_line(process)


def test_auto_without_a_cluster_says_to_leave_it_out(shards, tmp_path):
    # Ray looks for a cluster in its temporary folder, and then among all processes.
    alone = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "env", f"RAY_TMPDIR={tmp_path}"]
    process = run([*alone, *train_command(shards, tmp_path / "run", "--address", "auto")])
    assert process.returncode == 2
    assert "leave --address out" in last_line(process)


def test_sagnet_outlasts_a_full_disk_a_killed_driver_and_a_torn_checkpoint(nodes, shards, tmp_path):
    settings, out = {"steps": 12, "checkpoint_every": 2}, nodes.shared / "disk/run"
    words = on_cluster(nodes, out, settings)
    process = run(words)
    assert process.returncode == 1
    assert "No space left on device" in last_line(process)
    assert not list(out.glob("checkpoints/*"))
    succeed(["mount", "-o", "remount,size=2g", out.parent])

    with start(words) as process:
        wait_until(lambda: newest_step(out) >= 4, process)
        process.kill()
    nodes.assert_idle()
    newest = max(out.glob("checkpoints/step-*"))
    newest.write_bytes(newest.read_bytes()[:-1000])
    assert f"Passing over {newest}" in succeed(words).stderr
    assert json.loads((out / "result.json").read_text())["setup"]["zero_stage"] == 2
    assert_same_run(out, on_two_local_workers(shards, tmp_path, settings))


def test_a_generator_outlasts_a_killed_and_a_stopped_worker(nodes, local_gan):
    out = nodes.shared / "gan"
    with start(on_cluster(nodes, out, GAN)) as process:
        for number in (signal.SIGKILL, signal.SIGSTOP):
            wait_for_a_checkpoint(out, process)
            [worker] = nodes.processes(OTHER, "RayTrainWorker")
            worker.send_signal(number)
            starts = (out / "train.log").read_text().count("Training")
            wait_until(
                lambda n=starts: (out / "train.log").read_text().count("Training") > n, process
            )
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert re.search(rf"rank \d on {OTHER} has not answered for 20 s", errors)
    assert "Restart 2, on 2 workers" in errors
    assert_same_run(out, local_gan)


def test_an_outage_of_the_store_ends_in_an_error_that_a_repeat_mends(nodes, images, local_gan):
    if not hasattr(nodes, "store"):
        pytest.skip("needs weed, from conda-forge's seaweedfs")
    nodes.store.start()
    succeed(nodes.on(HEAD, command("pack", images, "s3://bucket/shards")))
    words = on_cluster(nodes, "s3://bucket/run", GAN, data="s3://bucket/shards")
    fetch = "import fsspec, sys; fsspec.filesystem('s3').get(*sys.argv[1:], recursive=True)"
    listed = "import fsspec; assert fsspec.filesystem('s3').ls('bucket/run/checkpoints')"
    with start(words) as process:
        next(line for line in process.stderr if line.startswith("Step "))
        wait_until(
            lambda: not run(nodes.on(HEAD, [sys.executable, "-c", listed])).returncode, process
        )
        nodes.store.kill()
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert errors.splitlines()[-1].startswith("unstyle: cannot use s3://bucket/run/")
    nodes.store.start()
    assert "Resuming after step" in succeed(words).stderr
    copy = nodes.shared / "fetched"
    succeed(nodes.on(HEAD, [sys.executable, "-c", fetch, "bucket/run/", copy]))
    nodes.store.kill()
    assert_same_run(copy, local_gan)
    assert len(list(nodes.shared.glob(f"cache-{OTHER}/*.cached"))) == 4  # the sources and the index


def test_a_detached_sweep_of_trials_that_span_the_nodes(nodes):
    file, out = nodes.shared / "sweep.yaml", nodes.shared / "sweep"
    generator = {"steps": 2, "image_size": 16, "batch_size": 4, "method.width": 2}
    content = {"data": "shards", "methods": ["dir"], "targets": ["neon"], "workers": 2}
    file.write_text(json.dumps(content | {"settings": TINY | {"generator": generator}}))
    words = command("sweep", file, "--out", out, "--address", DASHBOARD, "--detach")
    job = succeed(nodes.on(HEAD, words), cwd=nodes.shared).stdout.split()[-1]
    assert not (out / "report").exists()
    followed = run(nodes.on(HEAD, ["ray", "job", "logs", "--follow", "--address", DASHBOARD, job]))
    assert "Selected by source validation" in followed.stdout
    results = [json.loads(path.read_text()) for path in out.rglob("result.json")]
    assert {own["method"]: own["setup"]["workers"] for own in results} == {"cstargan": 2, "dir": 2}


def test_stopping_a_job_writes_a_checkpoint(nodes):
    out, settings = nodes.shared / "stopped", GAN | {"steps": 1000, "checkpoint_every": 1000}
    job = succeed(on_cluster(nodes, out, settings, "--detach")).stdout.split()[-1]
    wait_until(lambda: journal(out))
    succeed(nodes.on(HEAD, ["ray", "job", "stop", "--address", DASHBOARD, job]))
    assert newest_step(out) == len(journal(out))


def test_ctrl_c_stops_a_job_that_is_followed(nodes):
    out, settings = nodes.shared / "followed", GAN | {"steps": 1000, "checkpoint_every": 1000}
    with start(on_cluster(nodes, out, settings, "--address", DASHBOARD)) as process:
        wait_until(lambda: journal(out), process)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].count("Starting the workers") == 1
    assert process.returncode == 130
    assert newest_step(out) == len(journal(out))


def test_a_job_that_is_waited_for_shows_its_failure(nodes):
    words = ["--address", DASHBOARD, "--target", "stripped"]
    process = run(on_cluster(nodes, nodes.shared / "job", {}, *words))
    assert process.returncode == 1
    assert "unstyle: unknown domain 'stripped'" in process.stderr


def test_a_notebook_can_follow_a_job(nodes):
    script = f"""if True:
        import asyncio, unstyle
        async def cell():
            request = dict(method="erm", data="/nowhere", target="neon", out="run")
            unstyle.submit("train", address="{DASHBOARD}", wait=True, **request)
        asyncio.run(cell())
    """
    process = run(nodes.on(HEAD, [sys.executable, "-c", script]))
    assert "unstyle: cannot read /nowhere" in process.stderr
    assert "has failed" in process.stderr.splitlines()[-1]


@pytest.mark.parametrize("fault", ["cut link", "killed node"])
def test_a_run_goes_on_without_a_lost_node(fault, nodes, shards, tmp_path):
    out = nodes.shared / fault
    with start(on_cluster(nodes, out, UNSHARED)) as process:
        wait_for_a_checkpoint(out, process)
        nodes.set_link("down") if fault == "cut link" else nodes.kill(OTHER)
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    assert "Restart 1, on 1 workers" in errors
    nodes.assert_idle()
    nodes.kill(OTHER)
    nodes.set_link("up")
    nodes.start_ray(OTHER)

    succeed(train_command(shards, tmp_path, **UNSHARED))
    losses = [[own["loss/classification"] for own in journal(f)] for f in (out, tmp_path)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)
    assert len({round(loss, 3) for loss in losses[0]}) > 8  # so other images would show
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (out, tmp_path))
    assert max((ours[name] - theirs[name]).abs().max() for name in ours) < 1e-5
