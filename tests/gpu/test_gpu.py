"""What only a GPU can show. These need nothing but torch, and skip what else is missing."""

import copy
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.core import cases
from tests.core.test_cstargan import batches as gan_batches
from tests.core.test_cstargan import gan
from tests.support import distance, encode, picture, succeed, train_command
from unstyle.core.engine import Engine, Execution
from unstyle.core.methods import cstargan, find_method
from unstyle.core.methods.dir import DIR, DIRSettings
from unstyle.core.methods.sagnet import SagNet, SagNetSettings
from unstyle.core.preprocessing import Preprocessing
from unstyle.core.ranks import Ranks
from unstyle.launch.assembly import Assembly
from unstyle.launch.job import Job
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.settings import Settings
from unstyle.shards.augmentation import AugmentOptions, draw_augmentation
from unstyle.shards.colour import to_network_input
from unstyle.shards.decoders import open_decoder
from unstyle.shards.resizing import crop_images

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = torch.device("cuda", 0)


@pytest.fixture(params=["dali", "torchvision"])
def decoder(request):
    if request.param == "dali":
        pytest.importorskip("nvidia.dali")
    return request.param


def test_decoding_and_augmentation_agree_with_the_cpu(decoder):
    images = [picture(200 + 9 * n, 150, seed=n) for n in range(8)]
    files = [encode(image, "PNG" if n % 3 else "JPEG") for n, image in enumerate(images)]
    sizes = np.array([image.size[::-1] for image in images])
    random = np.random.default_rng(0)
    boxes, changes = draw_augmentation(AugmentOptions(), random, sizes, 8, slice(None))
    on_cpu, on_gpu = (
        crop_images(open_decoder(decoder, device).decode(files), boxes, 96)
        for device in (cases.CPU, GPU)
    )
    assert on_gpu.is_cuda
    assert distance(on_gpu.cpu().numpy(), on_cpu.numpy()) < 1.5
    view = Preprocessing(96, None)
    coloured = to_network_input(on_cpu.to(GPU), view, changes).cpu()
    torch.testing.assert_close(coloured, to_network_input(on_cpu, view, changes), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("zero_stage", "replay"), [(None, False), (None, True), (2, False)])
def test_the_engine_agrees_with_the_cpu(zero_stage, replay, monkeypatch):
    if zero_stage:
        pytest.importorskip("deepspeed")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    # The devices' generators differ, so the step's draws are fixed.
    monkeypatch.setattr(torch, "randperm", lambda n, device: torch.arange(n, device=device).roll(1))
    monkeypatch.setattr(
        torch, "rand", lambda *shape, device=None, **_: torch.ones(shape, device=device) / 3
    )
    on_cpu = SagNet(replace(cases.task(), dropout=0), SagNetSettings())
    on_cpu.load_state_dict(cases.sagnet().state_dict())
    on_gpu = copy.deepcopy(on_cpu)
    cases.advance(cases.engine_for(on_cpu), [1, 2, 3])
    cases.advance(cases.engine_for(on_gpu, zero_stage, device=GPU, replay=replay), [1, 2, 3])
    assert cases.largest_gap(on_cpu.parameters(), (p.cpu() for p in on_gpu.parameters())) < 1e-4


@pytest.mark.parametrize("replay", [False, True])
def test_the_gan_agrees_with_the_cpu(replay, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(cstargan, "draw_latents", lambda own: own.new_ones(len(own), 16).float())
    on_cpu, on_gpu, in_bf16 = gan(), gan(), gan()
    expected = cases.engine_for(on_cpu).step(gan_batches(1), 1)
    cases.engine_for(on_gpu, device=GPU, replay=replay).step(gan_batches(1, device=GPU), 1)
    for name in on_cpu.groups():
        start, ours, theirs = (
            torch.cat([p.cpu().flatten() for p in own.groups()[name].parameters])
            for own in (in_bf16, on_gpu, on_cpu)
        )
        assert (ours - theirs).norm() < 0.02 * (theirs - start).norm(), name
    engine = cases.engine_for(in_bf16, device=GPU, bf16=True, replay=replay)
    rough = engine.step(gan_batches(1, device=GPU), 1)
    for key in (key for key in expected if key.startswith("loss/")):
        assert rough[key].item() == pytest.approx(expected[key].item(), rel=0.1, abs=0.02), key


REPLAYABLE = [
    "erm",
    "sagnet",
    "coral",
    "mmd",
    "groupdro",
    "mtl",
    "jigen",
    "sourceonly",
    "st",
    "mme",
    "jan",
]


def assert_replays_take_the_same_steps(build, batches, monkeypatch):
    """The rate, the draws and the batch all change from step to step."""
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    outcomes = []
    for rehearsals in (1, 8):
        monkeypatch.setattr("unstyle.core.engine.replay._REHEARSALS", rehearsals)
        torch.manual_seed(0)
        engine = Engine(build(), Execution(GPU, replay=True), Ranks(), steps=8, seed=0)
        assert engine.replays
        readings = [engine.step(batches(step), step) for step in range(1, 9)]
        outcomes.append((readings, engine.state()))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", REPLAYABLE)
def test_a_classifiers_replays_take_the_same_steps(name, monkeypatch):
    kind, task = find_method(name), cases.task(name="sgd" if name == "sagnet" else "adam", lr=1e-4)

    def batches(step):
        own = replace(cases.batch(step, device=GPU), domains=torch.arange(8, device=GPU) % 3)
        unlabelled = replace(cases.batch(step + 50, device=GPU), labels=None)
        return {n: unlabelled if n == "target" else own for n in kind.streams_read(kind.Settings())}

    assert_replays_take_the_same_steps(lambda: kind(task, kind.Settings()), batches, monkeypatch)


def test_the_gans_replays_follow_its_schedules(monkeypatch):
    assert_replays_take_the_same_steps(
        lambda: gan(r1_every=2, diversity_steps=6),
        lambda step: gan_batches(step, device=GPU),
        monkeypatch,
    )


def test_on_line_translations_reach_the_classifier_in_bf16():
    translator = gan().average.to(GPU)
    task = replace(cases.task(), translations=lambda own: translator.at_random(own.images, 2))
    engine = cases.engine_for(DIR(task, DIRSettings()), device=GPU, bf16=True)
    assert (
        0 < engine.step({"source": cases.batch(1, size=24, device=GPU)}, 1)["loss/invariance"] < 2
    )


@pytest.mark.parametrize("replay", [False, True])
def test_sagnet_learns_in_bf16_from_the_device_cache(decoder, replay, shards, tmp_path):
    settings = Settings(
        steps=150,
        batch_size=48,
        image_size=32,
        weights="random",
        decoder=decoder,
        replay=replay,
        method=SagNetSettings(),
    )
    job = Job("sagnet", settings, shards, ["flat", "neon"], "striped", RunFolder(tmp_path))
    with closing(Assembly(job, Ranks())) as parts:
        losses = [
            parts.engine.step(batch, step)["loss/classification"]
            for step, batch in enumerate(parts.batches(), start=1)
        ]
    assert losses[0].is_cuda
    assert torch.stack(losses[-20:]).mean() < 0.8 * torch.stack(losses[:20]).mean()


@pytest.mark.parametrize("workers", [1, 2])
def test_the_command_trains_on_gpus(workers, shards, tmp_path):
    for package in ["pydantic", "typer", "ruamel.yaml", "prometheus_client"]:
        pytest.importorskip(package)
    if workers > torch.cuda.device_count():
        pytest.skip(f"needs {workers} GPUs")
    for package in ["ray", "deepspeed"] if workers > 1 else []:
        pytest.importorskip(package)
    process = succeed(train_command(shards, tmp_path, "--workers", workers))
    assert f"device={torch.cuda.get_device_name()}" in process.stderr
