"""`analyze`, on copies of one real run and on models whose answers are known."""

import csv
import json
import re
import shutil

import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file

from tests.launch.test_report import FORMULA, SCRIPT, Page
from tests.support import TINY, command, succeed, write_files
from unstyle import InputError, analyze, pack, train
from unstyle.core.analysis.a_distance import Distance
from unstyle.core.model import Model
from unstyle.core.preprocessing import Preprocessing
from unstyle.launch.measuring import sides_of
from unstyle.launch.run_config import read_config
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.sweeps.index import Candidate, Cell, Index, write_index
from unstyle.monitoring.report.analysis import Analysis, Measurement
from unstyle.shards.dataset import ShardSet
from unstyle.shards.splits import SplitOptions, source_rows

COLOURS = {"cat": (255, 0, 0), "dog": (0, 255, 0), "bear": (0, 0, 255)}
# Each stimulus is all of one colour, which the model below takes for that category.
ANSWERS = {
    "cat1-dog1": "cat",
    "cat2-dog1": "dog",
    "dog1-bear2": "bear",
    "dog10-cat3": "cat",
    "bear1-cat1": "dog",
    "cat1-cat2": "cat",
    "oven1-cat1": "cat",
}


@pytest.fixture(scope="module")
def stimuli(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stimuli")
    for name, answer in ANSWERS.items():
        path = folder / re.match("[a-z]+", name)[0] / f"{name}.png"
        path.parent.mkdir(exist_ok=True)
        Image.new("RGB", (24, 24), COLOURS[answer]).save(path)
    return folder


@pytest.fixture(scope="module")
def real(shards, tmp_path_factory):
    """A run whose model is replaced by one that tells COLOURS apart."""
    out = tmp_path_factory.mktemp("real") / "run"
    train("sagnet", data=shards, target="neon", out=out, settings=TINY | {"steps": 1})
    shutil.rmtree(out / "checkpoints")
    torch.manual_seed(0)
    network, view = torchvision.models.resnet18(num_classes=3).eval(), Preprocessing(16, None)
    head, network.fc = network.fc, torch.nn.Identity()
    pixels = torch.eye(3).view(3, 3, 1, 1).expand(3, 3, 16, 16)
    features = network(torchvision.transforms.Normalize(view.mean, view.std)(pixels)).detach()
    head.weight.data, head.bias.data = features.pinverse().T.contiguous(), torch.zeros(3)
    network.fc = head
    Model("resnet18", list(COLOURS), view, network.state_dict()).save(out / "model.safetensors")
    return out


def copy(real, folder, **changes):
    config = shutil.copytree(real, folder) / "config.yaml"
    for key, value in changes.items():
        config.write_text(re.sub(f" {key}: .*", f" {key}: {value}", config.read_text(), count=1))
    return folder


def test_a_run_has_every_figure(real, stimuli, tmp_path):
    words = command("analyze", real, "--stimuli", stimuli, "--out", tmp_path, "--json")
    found = json.loads(succeed(words).stdout)
    [model] = found["models"]
    assert model["cues"] == {
        "categories": ["bear", "cat", "dog"],
        "images": 5,
        "shape_accuracy": 20,
        "texture_accuracy": 60,
        "shape_bias": 25,
    }
    assert "knows only bear, cat, dog" in found["notes"][0]
    assert (model["to_stimuli"]["images"], model["to_target"]["images"]) == (7, 12)
    assert model["to_target"]["error"] < 0.3  # neon is the only dark domain
    [line] = csv.DictReader((tmp_path / "analysis.csv").open())
    assert float(line["to_target.usual"]) == model["to_target"]["usual"]


def test_stimuli_that_no_figure_uses_are_not_read(real, stimuli, tmp_path):
    more = write_files(shutil.copytree(stimuli, tmp_path / "more"), {"oven2-oven1.png": b"?"})
    [model] = analyze(real / "model.safetensors", stimuli=more, out=tmp_path).models
    assert model.cues.shape_bias == 25


def test_no_training_image_stands_for_the_sources(real, shards):
    data, config = ShardSet(shards), read_config(RunFolder(real))
    sides = sides_of(config, data, seed=0)
    for name in config["sources"]:
        assert not set(sides.sources) & set(source_rows(data, name, SplitOptions())[0])
    assert set(sides.target) < set(data.rows("neon"))


def test_an_in_domain_run_has_no_distance_to_a_target(real, shards, stimuli, tmp_path):
    settings = TINY | {"steps": 1, "head": "cosine", "validation.test_fraction": 0.2}
    train("erm", data=shards, target="in-domain", out=tmp_path, settings=settings)
    [model] = analyze(tmp_path, stimuli=stimuli).models
    assert (model.cues, model.to_target, model.to_stimuli.images) == (None, None, 7)
    analysis = analyze([tmp_path, real], out=tmp_path / "analysis")
    assert [own.name for own in analysis.models] == ["sagnet"]
    assert analysis.notes[0].startswith("Left out erm")


def test_a_backbone_answers_with_imagenets_classes(real, stimuli, tmp_path, monkeypatch):
    weights = torchvision.models.resnet18().state_dict()
    weights["fc.weight"].zero_()
    weights["fc.bias"][766] = 5  # a rotisserie, which is an oven
    save_file(weights, file := tmp_path / "weights.safetensors")
    monkeypatch.setattr("unstyle.launch.subjects.locate_weights", lambda *_: file)
    monkeypatch.chdir(tmp_path)
    pretrained, exported = analyze(["resnet18", real / "model.safetensors"], stimuli=stimuli).models
    assert (pretrained.cues.images, pretrained.cues.shape_bias) == (6, 100)
    assert (exported.cues.shape_bias, exported.to_stimuli) == (25, None)
    assert (tmp_path / "analysis/analysis.html").exists()


def test_a_sweep_is_plotted_against_its_setting_and_names_stay_text(real, stimuli, tmp_path):
    points = [Candidate({"method.lambda_adv": value}, {0: f"{value}"}) for value in (0.0, 0.5, 1.0)]
    for value in (0.0, 1.0):
        copy(real, tmp_path / f"{value}", lambda_adv=value)
    copy(real, tmp_path / "base")
    cells = [
        Cell(SCRIPT, "neon", "", points),
        Cell(FORMULA, "neon", "", [Candidate({}, {0: "base"})]),
    ]
    write_index(tmp_path, Index([0], [0], "source-validation", cells))
    analysis = analyze(tmp_path, stimuli=stimuli)
    labels = [f"{SCRIPT} lambda_adv=0.0", f"{SCRIPT} lambda_adv=1.0", FORMULA]
    assert [own.label for own in analysis.models] == labels
    assert "Left out 1 of the runs" in analysis.notes[0]
    source = (tmp_path / "analysis/analysis.html").read_text()
    assert source.count('class="axis">method.lambda_adv<') == 4
    assert source.count('class="axis">shape bias, %<') == 1
    assert source.count('class="series level') == 5  # the baseline: twice in the first chart
    page = Page(source)
    assert "script" not in page.tags
    assert f"{SCRIPT}: texture" in page.text
    lines = list(csv.DictReader((tmp_path / "analysis/analysis.csv").open()))
    assert [line["model"] for line in lines] == [SCRIPT, SCRIPT, f"'{FORMULA}"]


def test_separate_runs_are_told_apart_by_what_differs(real, tmp_path):
    copy(real, tmp_path / "runs/a", dropout=0.1)
    copy(real, tmp_path / "runs/b", dropout=0.1, seed=1, log_every=7)
    analysis = analyze([real, tmp_path / "runs", real], out=tmp_path)
    [[_, *lines]] = analysis.tables().values()
    assert [line[:3] for line in lines] == [
        ["sagnet dropout=0.5", "neon", "1"],
        ["sagnet dropout=0.1", "neon", "2"],
    ]


def test_targets_weigh_alike_and_the_error_is_over_seeds(tmp_path):
    errors = {("a", 0): 0.1, ("a", 1): 0.2, ("a", 2): 0.3, ("b", 0): 0.3, ("b", 1): 0.4}
    models = [
        Measurement("erm", {}, target, seed, "", None, None, Distance(9, error, 0, 0))
        for (target, seed), error in errors.items()
    ]
    [[_, *lines]] = Analysis(models, [], tmp_path).tables().values()
    assert [line[4] for line in lines] == ["0.200 ± 0.058", "0.350 ± 0.050", "0.275 ± 0.050"]


def test_refusals(real, shards, stimuli, tmp_path):
    moved = copy(real, tmp_path / "moved", path=tmp_path / "gone")
    assert analyze(moved, data=shards).models[0].to_target
    pack(write_files(tmp_path / "images", {"a/b/1.png": None}), tmp_path / "other")
    damaged = write_files(tmp_path / "damaged", {"cat1-dog1.png": b"?"})
    unfinished = copy(real, tmp_path / "unfinished")
    (unfinished / "result.json").unlink()
    for cause, models, options in [
        ("nothing to analyze", [], {}),
        ("nothing at resnet5;", "resnet5", {}),
        ("give --stimuli", "resnet50", {}),
        ("no finished classifier", unfinished, {}),
        ("give --data", moved, {}),
        ("trained on other data", real, {"data": tmp_path / "other"}),
        ("not named for a shape and a texture", real, {"stimuli": tmp_path / "images"}),
        ("cat1-dog1.png: not an image", real, {"stimuli": damaged}),
        ("seed cannot be -1", real, {"seed": -1}),
        ("cannot write in", real, {"out": stimuli / "cat/cat1-dog1.png/out"}),
    ]:
        with pytest.raises(InputError, match=cause):
            analyze(models, **options)
