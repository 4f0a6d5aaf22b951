from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.plain_stargan import Inputs, PlainStarGAN
from tests.core import cases
from tests.core.cases import CLASSES, engine_for, largest_gap
from tests.support import on_ranks
from unstyle.core.engine import seed_step
from unstyle.core.method import Batch
from unstyle.core.methods.cstargan import CStarGAN, CStarGANSettings
from unstyle.core.networks.stargan import from_signed
from unstyle.core.ranks import Ranks

SIZE, WIDTH, DOMAINS, COUNT = 32, 4, 3, 2
STEPS = (1, 2, 3)
# The diversity weight reaches zero, and the average moves, within these steps.
QUICK = {"ema": 0.5, "diversity_steps": 2}
# Adam with β1 = 0 steps by the sign of a gradient that is only rounding, such as that of a bias
# before a norm. SGD lets every weight be compared in float32.
SGD = {"lr": 1e-4, "momentum": 0, "weight_decay": 0.01, "schedule": "constant"}
ADAM = {"name": "adam", "lr": 1e-4, "momentum": 0.0, "beta2": 0.99, "weight_decay": 1e-4}


def gan(optimizer=SGD, **settings):
    torch.manual_seed(0)
    task = cases.task(**optimizer | {"schedule": "constant"})
    slow = {"mapping_lr": optimizer["lr"] / (2 if optimizer is SGD else 100)}
    return CStarGAN(task, CStarGANSettings(**{"width": WIDTH} | QUICK | slow | settings))


def inputs(step, rank):
    """A rank's batch, which lacks a domain, and the latents that its step will draw."""
    random = torch.Generator().manual_seed(100 * step + rank)
    real, *references = torch.rand(3, COUNT, 3, SIZE, SIZE, generator=random) * 2 - 1
    labels = torch.randint(CLASSES, (COUNT,), generator=random)
    domains = (torch.arange(COUNT) + rank) % DOMAINS
    seed_step(0, step, rank)
    latents = torch.randn(COUNT, 16), torch.randn(COUNT, 16)
    return (
        real,
        labels,
        domains,
        torch.full_like(domains, (step + rank) % DOMAINS),
        *references,
        *latents,
    )


def batches(step, rank=0, device="cpu"):
    real, labels, domains, targets, first, second, *_ = (t.to(device) for t in inputs(step, rank))
    streams = zip(CStarGAN.streams, (real, first, second), (domains, targets, targets), strict=True)
    return {
        name: Batch(from_signed(images).contiguous(memory_format=torch.channels_last), labels, own)
        for name, images, own in streams
    }


def advance(engine, steps=STEPS):
    return [engine.step(batches(step, engine.ranks.rank), step) for step in steps]


def plain_run(method, ranks=1):
    """The transcription after `STEPS`, from the method's present weights, and its losses."""

    def sgd(name, parameters):
        return torch.optim.SGD(parameters, 5e-5 if name == "T" else 1e-4, weight_decay=0.01)

    optimizer = {"optimizer": sgd} if method.task.optimizer.name == "sgd" else {}
    plain = PlainStarGAN(SIZE, WIDTH, DOMAINS, CLASSES, **optimizer, **QUICK)
    for theirs, ours in zip(plain.parameters(), method.parameters(), strict=True):
        theirs.data.copy_(ours.view_as(theirs))
    losses = []
    for step in STEPS:
        whole = [
            torch.cat(own) for own in zip(*(inputs(step, r) for r in range(ranks)), strict=True)
        ]
        losses.append(plain.step(Inputs(*whole[:4], whole[4:6], whole[6:])))
    return plain, losses


def flat(network):
    return torch.cat([parameter.flatten() for parameter in network.parameters()])


def test_the_papers_networks():
    with torch.device("meta"):
        method = CStarGAN(replace(cases.task(), image_size=256), CStarGANSettings())
    counts = {name: sum(p.numel() for p in g.parameters) for name, g in method.groups().items()}
    assert counts == {
        "generator": 33_892_995,
        "mapping": 3_259_072,
        "style_encoder": 20_949_760,
        "discriminator": 20_852_803,
        "classifier": 20_852_803,  # three classes, as there are three domains
    }


def test_each_loss_and_every_weight_follow_the_transcription():
    method = gan()
    start = flat(method)
    plain, expected = plain_run(method)
    for readings, losses in zip(advance(engine_for(method)), expected, strict=True):
        found = {k.removeprefix("loss/"): v.item() for k, v in readings.items() if "loss/" in k}
        assert found == pytest.approx(losses, rel=1e-3, abs=1e-5)
    assert [losses["latent_diversity"] < 0 for losses in expected] == [True, True, False]
    assert (flat(method) - flat(plain)).abs().max() < 1e-5
    assert (flat(method) - start).abs().max() > 1e-3


@pytest.fixture
def float64(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("optimizer", "gap"), [(SGD, 1e-12), (ADAM, 1e-9)], ids=["sgd", "adam"])
def test_without_rounding_the_rewrites_are_exact(optimizer, gap, float64):
    method = gan(optimizer)
    plain, _ = plain_run(method)
    advance(engine_for(method))
    assert (flat(method) - flat(plain)).abs().max() < gap


def follow_and_resume_under_zero():
    plain, _ = plain_run(gan(), Ranks().count)
    for stage in (0, 1, 2):
        method = gan()
        advance(engine_for(method, stage))
        assert (flat(method) - flat(plain)).abs().max() < 1e-5, stage

    unbroken = engine_for(gan(ADAM), 2)
    advance(unbroken, STEPS[:1])
    resumed = engine_for(gan(ADAM), 2, unbroken.ranks.gather(unbroken.state())[0])
    for engine in (unbroken, resumed):
        advance(engine, STEPS[1:])
    torch.testing.assert_close(resumed.state(), unbroken.state(), atol=0, rtol=0)


@pytest.mark.parametrize("ranks", [1, 2])
def test_under_deepspeed(ranks, tmp_path):
    on_ranks(ranks, follow_and_resume_under_zero, tmp_path)


def test_each_update_changes_only_its_own_networks(monkeypatch):
    method, changed = gan(), []
    parts = dict(method.named_children()) | dict(method.translator.named_children())
    del parts["translator"]
    phases = method.phases

    def watched(*arguments):
        for phase in phases(*arguments):
            before = {name: flat(part) for name, part in parts.items()}
            yield phase
            changed.append({n for n, part in parts.items() if not flat(part).equal(before[n])})

    monkeypatch.setattr(method, "phases", watched)
    advance(engine_for(method), [1])
    assert changed == [
        {"classifier"},
        {"discriminator"},
        {"discriminator"},
        {"content", "decoder", "mapping", "style"},
        {"content", "decoder"},
    ]


def test_without_the_class_term_there_is_no_classifier():
    plain, full = gan(lambda_class=0), gan()
    assert flat(plain).equal(flat(full)[: len(flat(plain))])
    assert len(flat(plain)) == len(flat(full)) - len(flat(full.classifier))
    [readings] = advance(engine_for(plain), [1])
    assert not any("class" in key for key in readings)


def test_lazy_r1_comes_less_often_and_weighs_more():
    [every] = advance(engine_for(gan()), [2])
    [due] = advance(engine_for(gan(r1_every=2)), [2])
    [between] = advance(engine_for(gan(r1_every=2)), [1])
    assert due["loss/latent_r1"] == 2 * every["loss/latent_r1"]
    assert "loss/latent_r1" not in between


def test_the_rewrites_remove_a_quarter_of_a_translations_arithmetic():
    method = CStarGAN(replace(cases.task(), image_size=256), CStarGANSettings(width=4))
    plain = PlainStarGAN(256, 4, DOMAINS, CLASSES)
    images, style = torch.randn(1, 3, 256, 256), torch.randn(1, 64)
    with FlopCounterMode(display=False) as theirs:
        plain.G(images, style)
    with FlopCounterMode(display=False) as ours:
        method.translator.decoder(method.translator.content(images), style)
    assert ours.get_total_flops() < 0.75 * theirs.get_total_flops()


def test_bf16_moves_the_weights_as_fp32_does():
    exact, rough = gan(), gan()
    start = [p.detach().clone() for p in exact.translator.parameters()]
    for method in (exact, rough):
        advance(engine_for(method, bf16=method is rough), [1])
    assert largest_gap(exact.parameters(), rough.parameters()) > 0
    moves = [flat(m.translator) - torch.cat([p.flatten() for p in start]) for m in (exact, rough)]
    assert torch.cosine_similarity(*moves, dim=0) > 0.9
