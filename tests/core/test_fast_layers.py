"""The CPU's rewritten layers against torch's own in float64."""

import copy

import pytest
import torch
from torch import nn

from unstyle.core.networks import winograd
from unstyle.core.networks.backbones import find_backbone
from unstyle.core.networks.strided import convolve_narrow_maps_in_float32


@pytest.fixture(autouse=True)
def _on_any_processor(monkeypatch):
    monkeypatch.setattr(winograd, "_SUITS_THE_CPU", True)


def assert_near(found, expected):
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() <= 1e-5 * exact.norm()


def output_and_gradients(layer, images, *, penalized=False):
    images = images.to(next(layer.parameters()).dtype).requires_grad_()
    output = layer(images)
    loss = output.sin().sum()
    if penalized:
        loss = torch.autograd.grad(loss, images, create_graph=True)[0].square().sum()
    return output, *torch.autograd.grad(loss, [images, *layer.parameters()])


def convolutions():
    torch.manual_seed(0)
    fast = nn.Conv2d(64, 72, 3, padding=1)
    exact = copy.deepcopy(fast).double()
    winograd.use_winograd(fast)
    return fast, exact


def operators(function):
    with torch.profiler.profile(acc_events=True) as profile:
        function()
    return {event.key for event in profile.key_averages()}


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (1, 2), (3, 3), (7, 7), (5, 14), (16, 16)])
def test_winograd_is_a_convolution(size, layout):
    fast, exact = convolutions()
    images = torch.randn(37, 64, *size).contiguous(memory_format=layout)
    assert ("aten::bmm" in operators(lambda: fast(images))) == (size != (1, 1))
    assert_near(output_and_gradients(fast, images), output_and_gradients(exact, images))


@pytest.mark.parametrize(("side", "stride", "width"), [(3, 2, 1), (5, 2, 1), (7, 4, 3)])
def test_a_kernel_gets_no_gradient_from_padding_in_bfloat16(side, stride, width):
    layer = nn.Conv2d(64, 128, side, stride, padding=side // 2)
    convolve_narrow_maps_in_float32(layer)
    for _ in range(10):  # what an unwritten gradient holds is a matter of chance
        with torch.autocast("cpu", torch.bfloat16):
            output = layer(torch.randn(12, 64, width, width))
        [gradient] = torch.autograd.grad(output.sum(), layer.weight)
        assert gradient.count_nonzero() == 128 * 64 * width**2


def test_winograd_has_second_derivatives():
    images = torch.randn(8, 64, 8, 8)
    assert_near(*(output_and_gradients(own, images, penalized=True) for own in convolutions()))


def test_a_pass_that_spares_the_kernel_spends_nothing_on_it():
    fast, _ = convolutions()
    images = torch.randn(8, 64, 8, 8, requires_grad=True)

    def backward_to(*wanted):
        return operators(lambda: torch.autograd.grad(fast(images).sum(), wanted))

    assert "aten::baddbmm_" in backward_to(images, fast.weight)
    assert not {"aten::baddbmm_", "aten::convolution_backward"} & backward_to(images)


def test_the_stem_is_torchvisions_whatever_the_signs_of_batch_norm():
    torch.manual_seed(0)
    resnet = find_backbone("resnet18").plain(2)
    nn.init.normal_(resnet.bn1.weight)
    nn.init.normal_(resnet.bn1.bias)
    exact = nn.Sequential(*list(copy.deepcopy(resnet).double().children())[:4])
    fast = find_backbone("resnet18").divide(resnet)[0][0]
    images = torch.randn(3, 3, 300, 330) + 1  # in two parts
    found, expected = (output_and_gradients(stem, images) for stem in (fast, exact))
    assert_near(found[:1], expected[:1])
    # Rounding decides a few of pooling's ties the other way.
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        assert (ours - theirs).norm() <= 5e-3 * theirs.norm()
    assert_near(*([b.double() for b in stem.buffers()] for stem in (fast, exact)))
    assert "aten::batch_norm" not in operators(lambda: fast(images))
