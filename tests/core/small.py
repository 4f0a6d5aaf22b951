"""The backbone `small`: a ResNet's outline at next to no cost, and smooth."""

from collections import OrderedDict
from dataclasses import replace

import torch
from torch import nn

from tests.core import cases
from unstyle.core.methods import find_method
from unstyle.core.networks import backbones
from unstyle.core.networks.stages import Mean

WIDTH = 16


class Small(backbones.ResNet):
    folded = backbones.Backbone.folded  # its blocks are not torchvision's

    def plain(self, classes):
        def convolution(inputs=WIDTH, size=1):
            layer = nn.Conv2d(inputs, WIDTH, size, padding=size // 2, bias=False)
            nn.init.orthogonal_(layer.weight, gain=1.3)
            return layer

        def block():
            return nn.Sequential(convolution(), nn.BatchNorm2d(WIDTH), nn.Tanh())

        layers = OrderedDict(conv1=convolution(3, 3), bn1=nn.BatchNorm2d(WIDTH))
        layers.update(maxpool=nn.MaxPool2d(3, 2, 1), relu=nn.ReLU())
        layers.update({f"layer{number}": block() for number in range(1, 5)})
        return nn.Sequential(OrderedDict(layers, pool=Mean(), fc=nn.Linear(WIDTH, classes)))


backbones._BUILT_IN["small"] = Small("small")


def build(name, task=None, optimizer=None, **settings):
    """With no statistics of a batch and no dropout, so that a loss can be worked out again."""
    own = replace(cases.task("small", **optimizer or {}), dropout=0, freeze_batch_norm=True)
    kind = find_method(name)
    torch.manual_seed(0)
    return kind(replace(own, **task or {}), kind.Settings(**settings)).train()


def assert_same_gradients(ours, theirs, parameters):
    parameters = list(parameters)
    first, second = (
        torch.cat([own.flatten() for own in gradients(loss, parameters)]) for loss in (ours, theirs)
    )
    assert second.norm() > 0
    assert (first - second).norm() < 1e-3 * second.norm()


def gradients(loss, parameters):
    return torch.autograd.grad(loss, list(parameters), retain_graph=True, materialize_grads=True)
