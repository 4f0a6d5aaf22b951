"""The adaptation methods against their definitions, and on a shift that they can undo."""

import math
from dataclasses import replace
from itertools import permutations, product

import pytest
import torch
import torch.nn.functional as F

from tests.core import cases
from tests.core.small import assert_same_gradients, build, gradients
from unstyle.core.engine import Engine, Execution
from unstyle.core.method import Batch
from unstyle.core.ranks import Ranks

SOURCE, SHOTS = cases.batch(1, count=5, size=6), cases.batch(2, count=5, size=6)
TARGET = replace(cases.batch(3, count=5, size=6), labels=None)
BOTH = torch.cat([SOURCE.images, TARGET.images])


def losses_of(method, step=1):
    given = {"source": SOURCE, "shots": SHOTS, "target": TARGET}
    batches = {name: given[name] for name in method.streams_read(method.settings)}
    return {n: t.loss for phase in method.phases(batches, step) for n, t in phase.terms.items()}


def features_and_chances(method, images=BOTH):
    features = method.network.stages(images).mean((2, 3))
    return features, method.network.head.fc(features).softmax(1)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("dann", {}), ("cdan", {}), ("cdan", {"projection": 9, "entropy_weights": True})],
)
def test_the_features_climb_the_loss_that_the_discriminator_descends(name, settings):
    method = build(name, lambda_transfer=3, **settings)
    method.network.head.fc.weight.data *= 20  # for chances of unequal entropy
    evidence, chances = features_and_chances(method)
    chances, weights = chances.detach(), torch.ones(10)
    if settings:
        evidence = (evidence @ method.of_features) * (chances @ method.of_chances) / 3
        weights = 1 + (chances**chances).prod(1)
    elif name == "cdan":
        evidence = torch.stack(
            [p.outer(f).flatten() for f, p in zip(evidence, chances, strict=True)]
        )
    of_source = method.discriminator(evidence).flatten().sigmoid()
    expected = -3 * weights @ torch.cat([of_source[:5], 1 - of_source[5:]]).log() / weights.sum()

    found = losses_of(method, step=1001)["transfer"]
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(found, expected, method.discriminator.parameters())
    assert_same_gradients(found, -math.tanh(0.5) * expected, method.network.parameters())


def test_jan_is_the_unbiased_mmd_of_the_product_kernel():
    method = build("jan", lambda_transfer=2)
    method.network.head.fc.weight.data *= 20
    features, chances = features_and_chances(method)
    scale = torch.cdist(features, features).square().mean().item()

    def mean_kernel(pairs):
        values = [
            sum((-(features[i] - features[j]).square().sum() / (2 * 2**k * scale)).exp()
                for k in range(-3, 2))
            * (-(chances[i] - chances[j]).square().sum() / (2 * 0.92**2)).exp()
            for i, j in pairs
        ]  # fmt: skip
        return torch.stack(values).mean()

    source, target = range(5), range(5, 10)
    within = mean_kernel(permutations(source, 2)) + mean_kernel(permutations(target, 2))
    expected = 2 * (within - 2 * mean_kernel(product(source, target)))
    found = losses_of(method)["transfer"]
    assert found.item() == pytest.approx(expected.item(), rel=1e-3)
    assert_same_gradients(found, expected, method.parameters())


def test_symnets_heads_and_features_each_learn_their_own_losses():
    method, labels = build("symnets", {"steps": 10}), SOURCE.labels
    features, _ = features_and_chances(method)
    first, second = method.source_fc(features), method.network.head.fc(features)
    joint = torch.cat([first, second], 1)
    as_source, as_target = joint.softmax(1).split(3, 1)
    of_heads = F.cross_entropy(first[:5], labels) + F.cross_entropy(second[:5], labels)
    of_heads -= as_source[:5].sum(1).log().mean() + as_target[5:].sum(1).log().mean()
    category = (F.cross_entropy(joint[:5], labels) + F.cross_entropy(joint[:5], labels + 3)) / 2
    domain = -(as_source[5:].sum(1) * as_target[5:].sum(1)).log().mean() / 2
    doubt = torch.distributions.Categorical((as_source + as_target)[5:]).entropy().mean()
    of_features = category + math.tanh(1) * (domain + doubt)

    found = sum(losses_of(method, step=3).values())
    assert found.item() == pytest.approx((of_heads + of_features).item(), rel=1e-5)
    heads = [*method.source_fc.parameters(), *method.network.head.parameters()]
    assert_same_gradients(found, of_heads, heads)
    assert_same_gradients(found, of_features, method.network.stages.parameters())


def test_mme_plays_its_head_against_its_features():
    method = build("mme", {"head": "cosine"}, lambda_entropy=0.3)

    def logits(*batches):
        features = method.network.stages(torch.cat([b.images for b in batches])).mean((2, 3))
        return features / features.norm(dim=1, keepdim=True) @ method.network.head.fc.weight.T * 20

    found = losses_of(method)
    labelled = F.cross_entropy(logits(SOURCE, SHOTS), torch.cat([SOURCE.labels, SHOTS.labels]))
    assert_same_gradients(found["classification"], labelled, method.parameters())
    doubt = 0.3 * torch.distributions.Categorical(logits=logits(TARGET)).entropy().mean()
    assert_same_gradients(found["entropy"], doubt, method.network.stages.parameters())
    assert_same_gradients(found["entropy"], -doubt, method.network.head.parameters())


def test_consistency_compares_the_targets_chances_with_and_without_new_styles():
    method = build("sourceonly", sagnet=True, lambda_unl=2)
    network = method.network
    torch.manual_seed(1)
    other, alpha = torch.randperm(10), torch.rand(10, 1, 1, 1)
    early = network.stages[:3](BOTH)
    mean = early.mean((2, 3), keepdim=True)
    deviation = (early.var((2, 3), correction=0, keepdim=True) + 1e-5).sqrt()
    restyled = (early - mean) / deviation * (alpha * deviation + (1 - alpha) * deviation[other])
    restyled = restyled + alpha * mean + (1 - alpha) * mean[other]
    first, second = (network.head(network.stages[3:](x[5:])).softmax(1) for x in (restyled, early))
    torch.manual_seed(1)
    found = losses_of(method)["consistency"]
    assert_same_gradients(found, 2 * (first - second).square().sum() / 5, method.parameters())


def test_consistency_is_zero_where_no_style_changes(monkeypatch):
    monkeypatch.setattr("unstyle.core.networks.styles.Style.mixed", lambda own, *_: own)
    task = {"freeze_batch_norm": False, "head": "bottleneck"}
    assert losses_of(build("dann", task, sagnet=True, lambda_unl=1))["consistency"] < 1e-9


@pytest.mark.parametrize("name", ["sourceonly", "dann", "jan", "cdan", "symnets", "st", "mme"])
def test_with_sagnet_the_target_feeds_the_adversary_and_the_consistency(name):
    method = build(name, sagnet=True)
    TARGET.images.requires_grad_()
    try:
        found = {key.removeprefix("unlabelled_"): own for key, own in losses_of(method).items()}
        for term in ("adversarial", "consistency"):
            assert gradients(found[term], [TARGET.images])[0].any()
    finally:
        TARGET.images.requires_grad_(False)


@pytest.mark.parametrize("name", ["sourceonly", "st"])
def test_without_sagnet_the_baselines_read_no_unlabelled_image(name):
    method = build(name)
    assert "target" not in method.streams_read(method.settings)


def shifted(step, is_target, count=32):
    """The class is the level of red. The target is redder, and blue tells by how much."""
    random = torch.Generator().manual_seed(2 * step + is_target)
    labels = torch.randint(2, (count,), generator=random)
    colours = 0.15 * torch.randn(count, 3, generator=random)
    colours += torch.tensor([0.5, 0, 0.5]) * is_target
    colours[:, 0] += labels - 0.5
    return Batch(colours.view(-1, 3, 1, 1).expand(-1, -1, 2, 2), labels, torch.zeros_like(labels))


def adapted(name, steps=300):
    """Without momentum, which makes so small an adversarial game swing."""
    optimizer = {"lr": 0.05, "momentum": 0.0, "weight_decay": 1e-3}
    head = "bottleneck"
    if name in ("st", "mme"):
        head, optimizer = "cosine", optimizer | {"name": "adam", "lr": 0.002}
    method = build(name, {"classes": 2, "steps": steps, "head": head}, optimizer)
    engine = Engine(method, Execution(cases.CPU), Ranks(), steps=steps, seed=0)
    readings = []
    for step in range(1, steps + 1):
        batches = {"source": shifted(step, False), "shots": shifted(0, True, count=16)}
        batches["target"] = replace(shifted(step, True), labels=None)
        read = {own: batches[own] for own in method.streams_read(method.settings)}
        readings.append(engine.step(read, step))
    return method, readings


def accuracy_after_adapting(name):
    (method, _), test = adapted(name), shifted(301, True, count=500)
    return (method.deployed().eval()(test.images).argmax(1) == test.labels).float().mean()


@pytest.fixture(scope="module")
def unadapted():
    return accuracy_after_adapting("sourceonly")


@pytest.mark.parametrize("name", ["dann", "cdan"])
def test_the_features_learn_to_foil_a_discriminator(name, monkeypatch):
    """Their accuracy is not tested: in so small a game, rounding decides it."""

    def late_loss(warm_up):
        monkeypatch.setattr("unstyle.core.methods.dann._WARM_UP_STEPS", warm_up)
        return sum(own["loss/transfer"] for own in adapted(name)[1][100:])

    monkeypatch.setattr("unstyle.core.methods.dann._HIDDEN", 128)
    assert late_loss(warm_up=1) > 3 * late_loss(warm_up=10**9)


@pytest.mark.parametrize("name", ["jan", "symnets", "st", "mme"])
def test_each_beats_source_only_under_a_shift(name, unadapted):
    assert accuracy_after_adapting(name) > max(0.88, unadapted + 0.15)
