"""The demo, and then what a user does with the model that it trained."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from torchvision.transforms import v2

from tests.support import command, run, succeed
from unstyle import InputError, evaluate, export, pack, predict


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    return out, succeed(command("demo", "--out", out)).stdout


@pytest.fixture
def sagnet(demo):
    return demo[0] / "sagnet"


def result_of(run_folder):
    return json.loads((run_folder / "result.json").read_text())


@pytest.mark.parametrize("method", ["erm", "sagnet"])
def test_both_methods_learn_the_shapes(demo, method):
    out, printed = demo
    result = result_of(out / method)
    assert result["validation_accuracy"] > 50  # chance is 25
    assert f"{result['target_accuracy']:.2f}" in printed
    assert "synthetic" in printed


def test_evaluate_repeats_the_runs_own_scores(demo, sagnet):
    words = command("evaluate", sagnet, "--data", demo[0] / "shards", "--json")
    scores = json.loads(succeed(words).stdout)
    assert [score.pop("role") for score in scores.values()] == ["validation"] * 3 + ["unseen"]
    assert scores == result_of(sagnet)["domains"]


def test_evaluate_matches_classes_by_name_and_agrees_with_predict(images, sagnet, tmp_path):
    for name in ("star", "triangle"):
        shutil.copytree(images / "flat" / name, tmp_path / "in/flat" / name.upper())
    shutil.copytree(images / "neon/star", tmp_path / "in/other/comet")
    pack(tmp_path / "in", tmp_path / "shards")

    [score] = evaluate(sagnet, data=tmp_path / "shards", domains=["flat"]).values()
    hits = [p.label == p.path.parent.name.lower() for p in predict(sagnet, tmp_path / "in/flat")]
    assert score["accuracy"] == pytest.approx(100 * np.mean(hits))
    assert score["accuracy"] > 50
    assert score["role"] == "seen"
    with pytest.raises(InputError, match="has the class 'comet'"):
        evaluate(sagnet, data=tmp_path / "shards")


def test_predict_goes_on_past_an_unreadable_file(images, sagnet, tmp_path):
    (tmp_path / "empty.jpg").touch()
    process = run(command("predict", sagnet, tmp_path / "empty.jpg", images / "neon/star"))
    assert process.returncode == 2
    assert "empty.jpg: empty file" in process.stderr
    paths = [line.split("\t")[0] for line in process.stdout.splitlines()]
    assert paths == sorted(map(str, (images / "neon/star").iterdir()))


def assert_predicts_alike(network, card, sagnet, folder):
    """Use an export as a stranger would: with its card, and without unstyle."""
    view = card["preprocessing"]
    transform = v2.Compose(
        [
            v2.Resize(view["resize"]),
            v2.CenterCrop(view["image_size"]),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(view["mean"], view["std"]),
        ]
    )
    ours = list(predict(sagnet, folder))
    with torch.no_grad():
        logits = network(torch.stack([transform(Image.open(p.path)) for p in ours]))
    expected = [[p.probabilities[name] for name in card["classes"]] for p in ours]
    assert torch.as_tensor(logits).softmax(1).numpy() == pytest.approx(np.array(expected), abs=0.03)


@pytest.mark.parametrize("build", [torchvision.models.get_model, timm.create_model])
def test_exported_safetensors_load_in_plain_libraries(build, images, sagnet, tmp_path):
    export(sagnet, file := tmp_path / "model.safetensors")
    with safe_open(file, "pt") as opened:
        card = json.loads(opened.metadata()["unstyle"])
    network = build(card["backbone"], num_classes=len(card["classes"]))
    network.load_state_dict(load_file(file))
    assert_predicts_alike(network.eval(), card, file, images / "striped")


def test_exported_onnx_runs_at_any_batch_size(images, sagnet, tmp_path):
    process = succeed(command("export", sagnet, tmp_path / "model.onnx"))
    assert process.stderr == ""
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    card = json.loads(session.get_modelmeta().custom_metadata_map["unstyle"])

    def network(batch):
        return session.run(["logits"], {"images": batch.numpy()})[0]

    for place in (images / "striped", images / "flat/star/0000.png"):
        assert_predicts_alike(network, card, sagnet, place)


def test_what_is_no_model_is_refused(sagnet, tmp_path):
    with pytest.raises(InputError, match="holds no model"):
        predict(tmp_path, tmp_path)
    with pytest.raises(InputError, match="is a checkpoint"):
        predict(next((sagnet / "checkpoints").iterdir()), tmp_path)
    with pytest.raises(InputError, match=r"\.safetensors or \.onnx"):
        export(sagnet, tmp_path / "model.pt")
