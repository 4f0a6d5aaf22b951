"""Exporting safetensors. test_demo.py uses the exports of a trained model."""

import subprocess
import sys

import pytest
import torch

from unstyle import InputError, export
from unstyle.core.model import Model
from unstyle.core.preprocessing import Preprocessing
from unstyle.core.tensor_files import read_tensors, write_tensors

MODEL = Model(
    "resnet18", ["a"], Preprocessing(8, None), {"w": torch.ones(2, 3), "n": torch.tensor(7)}
)


def test_the_export_is_the_runs_own_file_and_needs_no_torch(tmp_path):
    MODEL.save(source := tmp_path / "model.safetensors")
    script = "import sys, unstyle; unstyle.export(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    file = tmp_path / "new/out.safetensors"
    subprocess.run([sys.executable, "-c", script, tmp_path, file], check=True)
    assert file.read_bytes() == source.read_bytes()


def test_an_old_card_gains_its_head(tmp_path):
    card = {key: value for key, value in MODEL.card().items() if key != "head"}
    write_tensors(tmp_path / "model.safetensors", MODEL.weights, {"kind": "classifier", **card})
    export(tmp_path, file := tmp_path / "out.safetensors")
    assert read_tensors(file)[1]["head"] == "linear"


def test_refusals(tmp_path):
    MODEL.save(source := tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="cannot write in"):
        export(tmp_path, source / "out.safetensors")
    source.write_bytes(source.read_bytes()[:-1] + b"!")
    with pytest.raises(InputError, match="damaged"):
        export(tmp_path, tmp_path / "out.safetensors")
