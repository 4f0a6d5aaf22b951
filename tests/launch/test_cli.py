import json
import shutil
import sys

import pytest

from tests.support import command, run, succeed, train_command, write_files


def assert_refused(words, cause):
    process = run(words)
    assert process.returncode == 2
    [line] = process.stderr.splitlines()
    assert cause in line
    assert "; " in line  # and then the remedy


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--target", "stripped"], "unknown domain 'stripped'; did you mean 'striped'?"),
        (["--sources", "flat,oil"], "unknown domain 'oil'"),
        (["--sources", "flat, striped"], "the target 'striped' is among the sources"),
        (["--workers", "5"], "batch_size=12 cannot be shared by 5 workers"),
        (["--protocol", "paper"], "unknown protocol 'paper'"),
        (["--data", "/nowhere"], "cannot read /nowhere/manifest.json"),
        (["--out", "/proc/run"], "cannot write in /proc/run"),
        (["weights=missing.pth"], "weights=missing.pth is no file"),
    ],
)
def test_bad_input_gets_one_line_before_any_training(words, cause, shards, tmp_path):
    assert_refused(train_command(shards, tmp_path, *words), cause)
    assert not list(tmp_path.glob("[!.]*"))


def test_a_damaged_shard_is_refused_before_any_training(shards, tmp_path):
    damaged = shutil.copytree(shards, tmp_path / "shards")
    with (damaged / "shard-000003.tar").open("r+b") as file:  # the target's, which is read last
        file.seek(5000)
        file.write(b"rot")
    assert_refused(train_command(damaged, tmp_path / "run"), "shard-000003.tar is damaged")


def test_pack_refuses_in_one_line(images, tmp_path):
    assert_refused(command("pack", tmp_path, tmp_path / "out"), "no images in")
    assert_refused(command("pack", images, "/proc/shards"), "cannot write in /proc/shards")


@pytest.mark.parametrize(
    "words", ["export run {}/a.onnx", "translate run a.png --out {}", "demo --out {}"]
)
def test_a_url_is_not_taken_for_a_local_folder(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_refused(command(*words.format("s3://bucket").split()), "cannot be written to s3://")


def test_the_help_cuts_no_summary_short():
    assert "..." not in succeed(command("--help")).stdout.partition("Commands:")[2]


def test_pack_and_inspect_print_names_as_they_are(tmp_path):
    files = {"[red]art/:cat:/1.png": None, "[red]art/dog/[i].jpg": b""}
    packed = succeed(command("pack", write_files(tmp_path / "in", files), tmp_path / "out"))
    assert "Left out [red]art/dog/[i].jpg: empty file" in packed.stdout
    table = succeed(command("inspect", tmp_path / "out")).stdout.partition("fingerprint")[0]
    assert "[red]art" in table
    assert ":cat:" in table
    summary = json.loads(succeed(command("inspect", tmp_path / "out", "--json")).stdout)
    assert summary["domains"] == {"[red]art": 1}


def imports_of(words):
    process = run([sys.executable, "-X", "importtime", *words[1:]])
    return process, {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


def test_help_and_a_wrong_setting_do_not_wait_for_torch(shards, tmp_path):
    process, imported = imports_of(command("train", "--help"))
    assert "--target" in process.stdout
    assert not imported & {"torch", "numpy", "ray"}
    process, imported = imports_of(train_command(shards, tmp_path, **{"method.stage": 0}))
    assert process.returncode == 2
    assert "pydantic" in imported
    assert "torch" not in imported


def test_one_worker_needs_neither_ray_nor_dali_nor_deepspeed(shards, tmp_path):
    script = """if True:
        import sys
        sys.modules.update({"ray": None, "nvidia.dali": None, "deepspeed": None})
        from unstyle.launch.cli import main
        main()
    """
    process = succeed([sys.executable, "-c", script, *train_command(shards, tmp_path)[3:]])
    assert "decoder=torchvision" in process.stderr
