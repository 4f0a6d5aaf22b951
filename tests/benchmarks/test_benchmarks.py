"""The benchmarks run, and the baseline does the same work. No test judges a time."""

import json
import sys

import pytest
import torch

from benchmarks.baseline import Improvements, Trainer
from benchmarks.step import ROOT, compare, prepared
from tests.core import cases
from tests.support import succeed


def test_restricting_the_baselines_passes_changes_no_weight():
    trained = []
    for restricted in (False, True):
        torch.manual_seed(0)
        trainer = Trainer(True, cases.CLASSES, cases.CPU, Improvements(restricted))
        batch = cases.batch(1)
        trainer.step((batch.images, batch.labels))
        trained.append([p for own in trainer.parameters.values() for p in own])
    assert cases.largest_gap(*trained) < 1e-6


@pytest.mark.parametrize("name", ["sagnet/+winograd", "cstargan/unstyle", "dir/unstyle-bank"])
def test_contenders_are_timed_against_the_baseline(name, images):
    tiny = {"image_size": 16, "batch_size": 6, "generator_size": 16, "generator_width": 2}
    with prepared(images, warm_up=1, steps=1, **tiny) as trials:
        report = compare(trials, [f"{name.split('/')[0]}/baseline", name], 1)
    assert report["failed"] == report["skipped"] == []
    baseline, ours = report["results"].values()
    assert ours["speed_ratio"] == ours["images_per_second"] / baseline["images_per_second"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="`make gpu-check` does this in full")
def test_gpu_check_runs_on_a_bare_python_and_lists_what_it_skipped(tmp_path):
    script = """if True:
        import sys
        absent = "deepspeed nvidia.dali prometheus_client pydantic ray rich ruamel typer webdataset"
        sys.modules.update(dict.fromkeys(absent.split()))
        from benchmarks.gpu_check import main
        main()
    """
    succeed([sys.executable, "-c", script, "--out", tmp_path / "report.json"], cwd=ROOT)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["failed"] == []
    assert "the benchmark: torch finds no GPU" in report["skipped"]
    assert any("needs a GPU" in reason for reason in report["skipped"])
