import os
from dataclasses import replace

import pytest
import torch
import torchvision
from safetensors.torch import save_file

from tests.core import cases
from tests.support import run, train_command
from unstyle.core.errors import InputError
from unstyle.core.methods.sagnet import SagNet, SagNetSettings
from unstyle.core.networks.weights import locate_weights, read_weights


@pytest.mark.parametrize(("name", "save"), [("w.safetensors", save_file), ("w.pth", torch.save)])
def test_a_file_fills_the_backbone_and_the_style_network(name, save, tmp_path):
    given = torchvision.models.resnet18()
    given.layer4[1].bn2.running_var.fill_(3)
    save(given.state_dict(), tmp_path / name)
    pretrained = read_weights(locate_weights(str(tmp_path / name), "resnet18"), "resnet18")
    method = SagNet(replace(cases.task(), pretrained=pretrained), SagNetSettings())

    loaded = method.deployed().state_dict()
    assert all(torch.equal(loaded[k], v) for k, v in given.state_dict().items() if "fc" not in k)
    style_copy = method.network.style_network[0][-1].layer4
    torch.testing.assert_close(style_copy.state_dict(), given.layer4.state_dict())


@pytest.mark.parametrize(("saved", "wanted"), [("resnet34", "resnet18"), ("resnet18", "resnet34")])
def test_another_backbones_weights_are_refused(saved, wanted, tmp_path):
    save_file(torchvision.models.get_model(saved).state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(InputError, match=r"layer1\.2"):
        read_weights(tmp_path / "w.safetensors", wanted)


def test_loading_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"conv1.weight": MakesAFolder()}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="not a plain file of tensors"):
        read_weights(tmp_path / "w.pth", "resnet18")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["w.pth", "w.safetensors"])
@pytest.mark.parametrize("content", [b"", b"<html>404</html>", b"hello", b"PK\x03\x04 cut short"])
def test_a_damaged_file_is_named(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_weights(tmp_path / name, "resnet18")


def test_a_missing_download_is_an_error(shards, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    process = run(train_command(shards, tmp_path / "run", weights="imagenet"), env=offline)
    assert process.returncode == 2
    assert "cannot download timm/resnet18.tv_in1k" in process.stderr
    assert not (tmp_path / "run/checkpoints").exists()
