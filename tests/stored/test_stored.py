"""Today's code opens what each release wrote. `write.py` made the archives."""

import json
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import unstyle
from tests.support import distance, journal
from unstyle.launch.sweeps.file import parse_sweep
from unstyle.launch.sweeps.index import read_index
from unstyle.launch.sweeps.planner import Planner
from unstyle.shards.dataset import ShardSet

ARCHIVES = sorted(Path(__file__).absolute().parent.glob("*.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name)
def record(request, tmp_path_factory):
    """What the release answered. Its files are in the working directory."""
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    with chdir(folder):
        yield json.loads(Path("record.json").read_text())
    shutil.rmtree(folder)


def test_shards_verify_and_hold_every_image(record):
    summary = unstyle.inspect("shards", verify=True)
    assert {key: summary[key] for key in record["summary"]} == record["summary"]
    data, files = ShardSet(Path("shards")), Path("images").rglob("*.png")
    found = {
        data.read(row): (domain, data.manifest.classes[data.index["label"][row]])
        for domain in summary["domains"]
        for row in data.rows(domain)
    }
    assert found == {file.read_bytes(): file.parts[1:3] for file in files}


def test_checkpoints_resume_to_the_same_models(record, tmp_path):
    finished = shutil.ignore_patterns("model.safetensors", "result.json", "train.log")
    for name, request in record["requests"].items():
        out = shutil.copytree(name, tmp_path / name, ignore=finished)
        unstyle.train(**request, data="shards", target="striped", out=out)
        assert "Resuming after step 2" in (out / "train.log").read_text()
        assert [line["step"] for line in journal(out)] == [1, 2, 3, 4]
        weights = (load_file(Path(folder, "model.safetensors")) for folder in (out, name))
        torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)


def test_a_model_gives_the_same_answers(record):
    found = {str(own.path): own.probabilities for own in unstyle.predict("run", "images/striped")}
    torch.testing.assert_close(found, record["predictions"], atol=1e-4, rtol=0)
    for name in record["requests"].keys() - {"generator"}:
        scores = unstyle.evaluate(name, data="shards")
        for domain, score in json.loads(Path(name, "result.json").read_text())["domains"].items():
            assert scores[domain]["confusion"] == score["confusion"]


@pytest.mark.usefixtures("record")
def test_a_generator_draws_the_same_pictures(tmp_path):
    unstyle.translate("generator", "images/striped/star", out=tmp_path)
    files = [file.relative_to("translations") for file in Path("translations").rglob("*.png")]
    assert len(files) == 6
    for file in files:
        assert distance(Image.open(tmp_path / file), Image.open("translations" / file)) < 0.5


def test_runs_and_sweeps_are_reported_and_need_no_more_work(record, tmp_path):
    [entry] = unstyle.report("run", out=tmp_path).entries
    result = unstyle.train(**record["requests"]["run"], data="shards", target="striped", out="run")
    assert entry.chosen.target == {0: result["target_accuracy"]}
    if sweep := record.get("sweep"):
        [entry] = unstyle.report("sweep", out=tmp_path).entries
        assert (entry.chosen.point, entry.chosen.target[0]) == (sweep["chosen"], sweep["accuracy"])
        data, out = ShardSet(Path("shards")), Path("sweep")
        assert Planner(parse_sweep(sweep["file"]), data, out, read_index(out)).next_job() is None
