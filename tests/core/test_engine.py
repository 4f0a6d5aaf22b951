import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.core import cases
from tests.core.cases import STEPS, TinyGAN, advance, engine_for, largest_gap
from tests.support import on_ranks
from unstyle.core.engine import section
from unstyle.core.ranks import Ranks

ALL_STEPS = range(1, STEPS + 1)
STAGES = (0, 1, 2)


def gap_to_algorithm_one(method, reference, resnet):
    ours = dict(method.deployed().named_parameters())
    pairs = [(ours[name], parameter) for name, parameter in resnet.named_parameters()]
    if reference.g_s is not None:
        style = method.network.style_network.parameters()
        pairs += zip(style, reference.g_s.parameters(), strict=True)
    return largest_gap(*zip(*pairs, strict=True))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"stage": 1},
        {"stage": 2},
        {"stage": 4},
        {"content_biased": False},
        {"lambda_adv": 0},
        {"backbone": "resnet34"},
        {"backbone": "resnet50"},
    ],
    ids=str,
)
def test_one_process_follows_algorithm_one(settings):
    method = cases.sagnet(**settings)
    reference, resnet = cases.transcription(method)
    cases.follow(reference, ranks=1)
    engine = engine_for(method)
    advance(engine, ALL_STEPS)
    assert gap_to_algorithm_one(method, reference, resnet) < 1e-5
    # BatchNorm's statistics come from activations, in which the layers' rounding has added up.
    torch.testing.assert_close(engine.deployed_weights(), resnet.state_dict(), atol=1e-3, rtol=1e-3)


# An adversary strong enough to be clipped, and for its part in the weights to show.
STRONG = {"lambda_adv": 100.0, "clip_adv": 0.5}


@pytest.mark.parametrize(
    "error", [{"clip": 1.0}, {"lambda_adv": 0.1}, {"weight_decay": 0.005}], ids=str
)
def test_the_comparison_would_notice_an_error(error):
    method = cases.sagnet(**STRONG)
    reference, resnet = cases.transcription(method, **error)
    cases.follow(reference, ranks=1)
    advance(engine_for(method), ALL_STEPS)
    assert gap_to_algorithm_one(method, reference, resnet) > 3e-5


def follow_algorithm_one_under_zero():
    reference, resnet = cases.transcription(cases.sagnet(**STRONG))
    cases.follow(reference, Ranks().count)
    for stage in STAGES:
        method = cases.sagnet(**STRONG)
        engine = engine_for(method, stage)
        advance(engine, ALL_STEPS)
        assert gap_to_algorithm_one(method, reference, resnet) < 1e-5, stage
        held = engine.updaters["classifier"].optimizer.state.values()
        whole = sum(p.numel() for p in engine.groups["classifier"].parameters)
        share = sum(state["momentum_buffer"].numel() for state in held) / whole
        assert share == pytest.approx(1 / Ranks().count if stage else 1, rel=1e-3)


def plain_gan(ranks):
    """One process, which averages the ranks' losses by hand."""
    method = TinyGAN()
    optimizers = {
        name: torch.optim.Adam(group.parameters, 0.01, (0.5, 0.999), weight_decay=0.01)
        for name, group in method.groups().items()
    }
    for step in ALL_STEPS:
        runs = [method.phases({"source": cases.batch(step, rank)}, step) for rank in range(ranks)]
        for phases in zip(*runs, strict=True):
            for parameter in method.parameters():
                parameter.grad = torch.zeros_like(parameter)
            (sum(term.loss for p in phases for term in p.terms.values()) / ranks).backward()
            optimizers[phases[0].groups[0]].step()
    return method


def follow_the_plain_gan():
    expected = plain_gan(Ranks().count)
    for stage in STAGES:
        method = TinyGAN()
        advance(engine_for(method, stage), ALL_STEPS)
        assert largest_gap(method.parameters(), expected.parameters()) < 1e-5, stage


def resume_bit_for_bit():
    for build, stages in ((TinyGAN, STAGES), (cases.sagnet, [2])):
        for stage in stages:
            unbroken = engine_for(build(), stage)
            advance(unbroken, [1])
            state = unbroken.ranks.gather(unbroken.state())[0]
            resumed = engine_for(build(), stage, state)
            for engine in (unbroken, resumed):
                advance(engine, [2, 3])
            torch.testing.assert_close(resumed.state(), unbroken.state(), atol=0, rtol=0)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    "check", [follow_algorithm_one_under_zero, follow_the_plain_gan, resume_bit_for_bit]
)
def test_under_deepspeed(check, ranks, tmp_path):
    on_ranks(ranks, check, tmp_path)


def save_after_a_step(path):
    engine = engine_for(cases.sagnet(stage=4), 2)
    advance(engine, [1])
    if state := engine.state():
        save_file(state, path)


def load_unchanged(path, stage):
    saved = load_file(path)
    if loaded := engine_for(cases.sagnet(stage=4), stage, saved).state():
        for part in ("parameters", "optimizer"):
            assert section(saved, part)
            torch.testing.assert_close(section(loaded, part), section(saved, part), atol=0, rtol=0)
        name = "buffers/network.stages.0.bn1.running_mean"
        assert not torch.equal(*saved[name])
        for own in loaded[name]:
            assert torch.equal(own, saved[name].mean(0))


def test_state_loads_at_another_number_of_ranks(tmp_path):
    path = tmp_path / "state.safetensors"
    on_ranks(2, save_after_a_step, tmp_path, path)
    load_unchanged(path, None)
    on_ranks(3, load_unchanged, tmp_path, path, 1)


def test_bf16_stays_close_to_fp32():
    exact, rough = (advance(engine_for(cases.sagnet(), bf16=on), [1]) for on in (False, True))
    assert exact["loss/classification"] != rough["loss/classification"]
    for term in ("loss/classification", "loss/style", "loss/adversarial"):
        assert rough[term].item() == pytest.approx(exact[term].item(), rel=0.03)


def test_compiled_stages_give_the_same_weights():
    eager, compiled = cases.sagnet(stage=4), cases.sagnet(stage=4)
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    advance(engine_for(eager), [1, 2])
    advance(engine_for(compiled, compile=True), [1, 2])
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] >= graphs + 5
    assert largest_gap(eager.parameters(), compiled.parameters()) < 1e-5
