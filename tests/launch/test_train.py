import json
import shutil
from statistics import fmean

import pytest
from PIL import Image, ImageOps

from tests.support import TINY, journal, untimed
from unstyle import InputError, TrainingError, evaluate, pack, train
from unstyle.core.locks import locked
from unstyle.launch.yaml_files import read_yaml


def train_tiny(data, out, method="sagnet", target="striped", settings=None, **options):
    settings = TINY | (settings or {})
    return train(method, data=data, target=target, out=out, settings=settings, **options)


@pytest.fixture(scope="module")
def finished(shards, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    train_tiny(shards, out)
    return out


def test_the_run_folder(finished):
    result = json.loads((finished / "result.json").read_text())
    scores = result["domains"]
    assert {name: score["images"] for name, score in scores.items()} == {
        "flat": 4,
        "neon": 4,
        "speckled": 4,
        "striped": 40,
    }
    assert result["target_accuracy"] == pytest.approx(
        fmean(scores["striped"]["class_accuracy"].values())
    )
    assert result["validation_accuracy"] == journal(finished)[-1]["validation_accuracy"]
    timed = [12 / record["images_per_second"] for record in journal(finished)[2:]]
    assert result["images_per_second"] == pytest.approx(12 / fmean(timed))
    assert result["setup"]["decoder"] == "dali"
    assert [record["step"] for record in journal(finished)] == [1, 2, 3, 4]
    config = read_yaml(finished / "config.yaml")
    assert (config["workers"], config["settings"]["method"]["lambda_adv"]) == (1, 0.1)
    assert "torch" in config["versions"]


def test_repeating_a_finished_run_changes_nothing(shards, finished):
    before = {path: path.stat().st_mtime_ns for path in finished.rglob("*")}
    result = train_tiny(shards, finished, settings={"checkpoint_every": 3, "cache_gb": 0})
    assert result == json.loads((finished / "result.json").read_text())
    assert {path: path.stat().st_mtime_ns for path in finished.rglob("*")} == before


def test_sources_may_be_text_as_on_the_command_line(shards, finished):
    result = train_tiny(shards, finished, sources="flat, neon,speckled")
    assert result["sources"] == ["flat", "neon", "speckled"]


def test_a_runs_config_reproduces_it(shards, finished, tmp_path):
    train("sagnet", data=shards, target="striped", out=tmp_path, config=finished / "config.yaml")
    assert (tmp_path / "model.safetensors").read_bytes() == (
        finished / "model.safetensors"
    ).read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings": {"seed": 1}}, "seed was 0 and is now 1"),
        ({"settings": {"method.lambda_adv": 1}}, "method.lambda_adv was 0.1 and is now 1.0"),
        ({"method": "erm"}, "the method was sagnet and is now erm"),
        ({"target": "neon"}, "--target was striped and is now neon"),
        ({"sources": ["flat"]}, "--sources was flat,neon,speckled and is now flat"),
    ],
)
def test_another_run_in_the_same_folder_is_refused(change, message, shards, finished):
    with pytest.raises(InputError, match=message):
        train_tiny(shards, finished, **change)


def test_the_target_influences_only_its_own_score(images, finished, tmp_path):
    changed = shutil.copytree(images, tmp_path / "images")
    # Other pixels, labels and counts, in rows that come before the sources'.
    target = (changed / "striped").rename(changed / "a-target")
    for number, path in enumerate(sorted(target.glob("*/*"))):
        if number % 3:
            ImageOps.invert(Image.open(path)).save(target / "star" / f"moved-{number}.png")
        path.unlink()
    shutil.copytree(images / "striped/star", target / "asterisk")  # a class that no source has
    pack(changed, tmp_path / "shards")
    out = tmp_path / "run"
    result = train_tiny(tmp_path / "shards", out, target="a-target")
    assert result["classes"][-1] == "asterisk"
    assert sum(result["domains"]["a-target"]["confusion"][-1][:-1]) == 10
    assert untimed(journal(out)) == untimed(journal(finished))
    assert (out / "model.safetensors").read_bytes() == (finished / "model.safetensors").read_bytes()
    with pytest.raises(InputError, match="the data's fingerprint was"):
        train_tiny(tmp_path / "shards", finished, target="a-target")


def test_one_source_with_adam_and_the_other_decoder(shards, tmp_path):
    settings = {"decoder": "torchvision", "optimizer.name": "adam", "steps": 1}
    result = train_tiny(shards, tmp_path, sources=["neon"], settings=settings)
    assert list(result["domains"]) == ["neon", "striped"]
    assert result["setup"]["decoder"] == "torchvision"
    assert result["images_per_second"] > 0


def test_a_folder_in_use_is_refused(shards, tmp_path):
    with locked(tmp_path / ".lock", busy=None), pytest.raises(InputError, match="in use"):
        train_tiny(shards, tmp_path)


@pytest.mark.parametrize("name", ["config.yaml", "model.safetensors"])
def test_a_folder_of_other_files_is_left_alone(name, shards, tmp_path):
    (tmp_path / name).write_text("mine: 1")
    with pytest.raises(InputError, match="choose"):
        train_tiny(shards, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine: 1"]


def test_a_run_that_diverged_before_any_checkpoint_can_start_again(shards, tmp_path):
    with pytest.raises(TrainingError, match=r"loss/classification is not finite at step 2"):
        train_tiny(shards, tmp_path, "erm", settings={"optimizer.lr": 1e38})
    assert train_tiny(shards, tmp_path, "erm")["steps"] == 4


@pytest.mark.parametrize("method", ["groupdro", "mixup", "mldg", "coral", "mmd", "mtl"])
def test_each_baseline_runs_on_a_resnet_and_with_sagnet(method, shards, tmp_path):
    settings = {"steps": 1} | ({} if method == "mldg" else {"method.sagnet": True})
    assert "target_accuracy" in train_tiny(shards, tmp_path, method, settings=settings)
    assert ("loss/adversarial" in journal(tmp_path)[0]) == (method != "mldg")


def test_domainbeds_protocol_holds_a_fifth_of_every_domain_out(shards, tmp_path):
    settings = {"steps": 1, "backbone": "resnet18"}
    scores = train_tiny(shards, tmp_path, "erm", settings=settings, protocol="domainbed")["domains"]
    assert [score["images"] for score in scores.values()] == [8, 8, 8, 32]
    assert evaluate(tmp_path, data=shards)["striped"]["confusion"] == scores["striped"]["confusion"]
