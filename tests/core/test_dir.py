from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from tests.core import cases
from unstyle.core.methods.dir import DIR, DIRSettings
from unstyle.core.networks.stargan import Shape, Translator, from_signed, initialize, to_signed


def method_and_batch(views=2, **settings):
    torch.manual_seed(0)
    task = replace(cases.task(), dropout=0, freeze_batch_norm=True)
    banked = torch.stack([cases.batch(10 + view).images for view in range(views)])
    return DIR(task, DIRSettings(**settings)).train(), replace(cases.batch(1), banked=banked)


def test_the_loss_and_its_gradient_through_both_predictions():
    method, batch = method_and_batch(lambda_reg=3.0)
    [phase] = method.phases({"source": batch}, 1)
    network, expected = method.deployed(), 0
    for number, image in enumerate(batch.images):
        own = network(image[None])[0].softmax(0)
        for view in batch.banked[:, number]:
            expected += 3 * (own - network(view[None])[0].softmax(0)).abs().sum() / 2 / 8
    found = phase.terms["invariance"].loss
    assert found.item() == pytest.approx(expected.item(), rel=1e-4)
    ours, theirs = (torch.autograd.grad(loss, network.fc.weight)[0] for loss in (found, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)
    classification = F.cross_entropy(network(batch.images), batch.labels)
    assert phase.terms["classification"].loss.item() == pytest.approx(classification.item())


def test_frozen_batch_norm_keeps_its_statistics_and_learns_its_scales():
    method, batch = method_and_batch()
    before = {name: tensor.clone() for name, tensor in method.deployed().state_dict().items()}
    cases.engine_for(method).step({"source": batch}, 1)
    after = method.deployed().state_dict()
    changed = {name for name in before if not before[name].equal(after[name])}
    assert changed == {name for name, _ in method.deployed().named_parameters()}


@pytest.mark.parametrize(
    ("settings", "terms"),
    [
        ({}, {"classification", "invariance"}),
        ({"lambda_reg": 0}, {"classification"}),
        ({"sagnet": True}, {"classification", "invariance", "style", "adversarial"}),
    ],
)
def test_it_composes_with_sagnet(settings, terms):
    method, batch = method_and_batch(**settings)
    readings = cases.engine_for(method).step({"source": batch}, 1)
    assert {key.removeprefix("loss/") for key in readings if "loss/" in key} == terms


def test_on_line_views_are_clamped_resized_normalized_and_drawn_from_every_domain():
    torch.manual_seed(0)
    translator, drawn = Translator(Shape(32, 4, 3)), []
    initialize(translator)
    translator.mapping.register_forward_pre_hook(lambda _, inputs: drawn.append(inputs[1]))
    views = translator.at_random(cases.batch(1, size=24).images, 30)
    assert views.shape == (30, 8, 3, 24, 24)
    assert not views.requires_grad
    assert 0.99 < to_signed(views).abs().max() < 1.001
    assert drawn[0].bincount().tolist() == pytest.approx([80] * 3, abs=20)
    white = from_signed(torch.ones(3, 1, 1)).flatten().tolist()
    assert white == pytest.approx([0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225])
