"""Each Triton kernel against torch. Without a GPU, Triton interprets them."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.core import cases
from unstyle.core.kernels import fuse
from unstyle.core.networks.classifier import Classifier
from unstyle.core.networks.stargan import ContentEncoder, Decoder, Reader, Shape
from unstyle.core.networks.styles import Styler
from unstyle.core.preprocessing import Preprocessing
from unstyle.shards.augmentation import AugmentOptions, centre_boxes, draw_augmentation
from unstyle.shards.colour import to_network_input
from unstyle.shards.resizing import crop_with_matrices

kernels = pytest.importorskip("unstyle.shards.kernels")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SHAPE = Shape(image_size=16, width=3, domains=2, content_size=8)


@pytest.fixture(autouse=True)
def _exact(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr("unstyle.core.kernels.tiles._PROGRAMS", 2)  # so that programs loop


def noise(*shape):
    return torch.randn(shape, device=DEVICE).requires_grad_()


def assert_fuses(network, *inputs, use=lambda network, *inputs: network(*inputs)):
    """The same output, gradients and buffers."""
    for parameter in network.to(DEVICE, memory_format=torch.channels_last).parameters():
        if parameter.ndim == 1:
            nn.init.normal_(parameter)  # negative scales too
    fuse(twin := copy.deepcopy(network))
    assert [*map(type, twin.modules())] != [*map(type, network.modules())]

    def outcome(own):
        output = use(own, *inputs)
        weights = torch.arange(output.numel(), device=DEVICE).sin().view(output.shape)
        wanted = [*inputs, *own.parameters()]
        gradients = torch.autograd.grad(output, wanted, weights, materialize_grads=True)
        return [output, torch.cat([own.flatten() for own in gradients]), *own.buffers()]

    for found, expected in zip(outcome(twin), outcome(network), strict=True):
        assert (found - expected).abs().max() <= 1e-4 * expected.abs().max()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("backbone", "stage", "shape"),
    [
        ("resnet18", 0, (2, 3, 20, 14)),  # one side is odd before the pool
        ("resnet18", 2, (3, 64, 9, 9)),
        ("resnet50", 1, (2, 64, 3, 3)),
    ],
)
def test_a_resnets_stages(backbone, stage, shape, training):
    network = Classifier(cases.task(backbone)).stages[stage]
    network(torch.randn(shape))  # so that the running statistics are not 0 and 1
    assert_fuses(network.train(training), noise(*shape))


def test_a_pass_that_stops_at_the_stems_norm():
    stem = Classifier(cases.task()).stages[0].to(DEVICE)
    fuse(twin := copy.deepcopy(stem))
    images = noise(2, 3, 16, 16).detach()
    found, expected = (
        torch.autograd.grad(own(images).square().sum(), [*own.bn1.parameters()])
        for own in (twin, stem)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)


def test_styles_even_of_features_far_from_zero():
    def restyle(styler, features):
        style, other = styler.measure(far := features + 100), torch.tensor([2, 0, 1], device=DEVICE)
        return styler.impose(far, style, style.mixed(other, 0.3)) - 100

    assert_fuses(Styler(), noise(3, 70, 9, 9), use=restyle)


def test_stargans_encoder_and_decoder():
    assert_fuses(ContentEncoder(SHAPE), noise(2, 3, 16, 16))
    assert_fuses(Decoder(SHAPE), noise(2, 6, 8, 8), noise(2, 64))


def test_a_reader_under_the_r1_penalty():
    def penalized(reader, images):
        verdict = reader(images)
        [slope] = torch.autograd.grad(verdict.sum(), images, create_graph=True)
        return torch.cat([F.softplus(verdict).flatten(), 1e3 * slope.flatten()])

    assert_fuses(Reader(SHAPE, 2), noise(2, 3, 16, 16), use=penalized)


def test_crops():
    sizes, random = np.array([(57, 57), (150, 41), (9, 13), (1, 1)] * 2), np.random.default_rng(0)
    images = [torch.randint(256, (*size, 3), device=DEVICE).byte() for size in sizes.tolist()]
    drawn, _ = draw_augmentation(AugmentOptions(), random, sizes, len(sizes), slice(None))
    for boxes in drawn, centre_boxes(sizes, Preprocessing(25, 29)):
        gaps = kernels.crop(images, boxes, 25).int() - crop_with_matrices(images, boxes, 25)
        assert gaps.abs().max() <= 1
        assert gaps.abs().float().mean() < 0.02


def test_colour():
    crops, view = torch.randint(256, (24, 25, 25, 3)).byte(), Preprocessing(25, None)
    options = replace(AugmentOptions(), jitter=1.0, hue=0.5, grey=0.2)
    sizes, random = np.full((24, 2), 25), np.random.default_rng(0)
    for changes in None, draw_augmentation(options, random, sizes, 24, slice(None))[1]:
        found = kernels.convert(crops.to(DEVICE), view, changes)
        assert found.is_contiguous(memory_format=torch.channels_last)
        expected = to_network_input(crops, view, changes)
        torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=0)
