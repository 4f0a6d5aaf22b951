import math
import sys
from dataclasses import replace

import pytest
import torch

from tests.core import cases
from unstyle.core.engine.gradients import phase_gradients
from unstyle.core.errors import InputError
from unstyle.core.method import Phase
from unstyle.core.methods import find_method
from unstyle.core.methods.erm import ERM
from unstyle.core.methods.sagnet import SagNet, SagNetSettings
from unstyle.core.networks.styles import Styler
from unstyle.core.options import MixStyleOptions
from unstyle.core.ranks import Ranks

AFFINE_BEFORE_THE_SPLIT = 2 * (1 + 4 + 5)  # the stem's, layer1's and layer2's BatchNorms


def reached_by(term):
    """The names of the parameters to which one of SagNet's terms gives a gradient."""
    method = cases.sagnet()
    [phase] = method.phases({"source": cases.batch(1)}, 1)
    groups = method.groups()
    found = phase_gradients(Phase(phase.groups, {term: phase.terms[term]}), groups, Ranks())
    names = {parameter: name for name, parameter in method.network.named_parameters()}
    return set(names.values()), {
        names[parameter]
        for group, gradients in found.items()
        for parameter, gradient in zip(groups[group].parameters, gradients, strict=True)
        if gradient.any()
    }


def test_classification_trains_all_but_the_style_network():
    every, reached = reached_by("classification")
    assert reached == {name for name in every if not name.startswith("style_network")}


def test_style_trains_only_the_style_network():
    every, reached = reached_by("style")
    assert reached == {name for name in every if name.startswith("style_network")}


def test_the_adversary_trains_only_batch_norm_before_the_split():
    _, reached = reached_by("adversarial")
    assert len(reached) == AFFINE_BEFORE_THE_SPLIT
    assert all(name.startswith(("stages.0", "stages.1", "stages.2")) for name in reached)
    assert all(".bn" in name or "downsample.1" in name for name in reached)


@pytest.mark.parametrize("name", ["erm", "sagnet"])
def test_groups_divide_the_parameters(name):
    kind = find_method(name)
    method = kind(cases.task(), kind.Settings())
    grouped = [id(p) for group in method.groups().values() for p in group.parameters]
    assert sorted(grouped) == sorted(map(id, method.parameters()))


def test_only_a_method_that_vouches_for_its_own_steps_is_replayable():
    sagnet = find_method("sagnet")

    class Derived(sagnet):
        pass

    assert sagnet(cases.task(), sagnet.Settings()).replayable
    assert not Derived(cases.task(), sagnet.Settings()).replayable
    mixed = replace(cases.task(), mixstyle=MixStyleOptions(chance=0.5))
    assert not sagnet(mixed, sagnet.Settings()).replayable


def test_style_is_the_mean_and_the_biased_deviation():
    mean, deviation = Styler().measure(torch.tensor([[[[1.0, 1.0], [5.0, 5.0]]]]))
    assert mean.item() == 3
    assert deviation.item() == pytest.approx(math.sqrt(4 + 1e-5), rel=1e-7)


def test_unlabelled_images_feed_only_the_adversary():
    output = cases.sagnet().network(replace(cases.batch(1), labels=None))
    assert set(output.terms) == {"adversarial"}


def test_sagnet_with_both_ablations_is_erm():
    methods = []
    for kind, settings in (
        (ERM, None),
        (SagNet, SagNetSettings(content_biased=False, lambda_adv=0)),
    ):
        torch.manual_seed(0)
        methods.append(kind(replace(cases.task(), dropout=0), settings))
        cases.advance(cases.engine_for(methods[-1]), [1])
    assert cases.largest_gap(*(method.parameters() for method in methods)) < 1e-6


def test_another_package_adds_a_method_by_an_entry_point(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="unknown method 'tinygan'"):
        find_method("tinygan")
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    entry = "[unstyle.methods]\ntinygan = tests.core.cases:TinyGAN\n"
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(entry)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert find_method("tinygan") is cases.TinyGAN
