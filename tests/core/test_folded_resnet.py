import sys

import pytest
import torch
import torchvision
from torch import nn

from tests.support import succeed
from unstyle.core.model import Model
from unstyle.core.preprocessing import Preprocessing


def model_of(backbone):
    torch.manual_seed(0)
    network = torchvision.models.get_model(backbone, num_classes=3)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean):
                nn.init.normal_(tensor, std=0.5)
            nn.init.uniform_(layer.running_var, 0.01, 2)
    return Model(backbone, list("abc"), Preprocessing(32, None), network.state_dict())


@pytest.mark.parametrize(
    ("backbone", "shape"), [("resnet18", (7, 3, 221, 198)), ("resnet50", (2, 3, 9, 8))]
)
def test_the_predictor_is_torchvisions_network(backbone, shape):
    model, images = model_of(backbone), torch.randn(shape)
    before = images.clone()
    with torch.no_grad():
        found, expected = model.predictor(images.device)(images), model.network()(before)
    assert (found - expected).norm() <= 1e-5 * expected.norm()
    assert torch.equal(images, before)


def test_predicting_waits_for_no_library_that_it_can_do_without(images, tmp_path):
    model_of("resnet18").save(file := tmp_path / "model.safetensors")
    script = "import sys, unstyle; list(unstyle.predict(*sys.argv[1:])); print(*sys.modules)"
    imported = succeed([sys.executable, "-c", script, file, images / "flat/star"]).stdout.split()
    assert not {"torchvision", "torch._dynamo", "sympy", "nvidia.dali", "onnx"} & set(imported)
