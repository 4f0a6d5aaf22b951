"""A generator, and all that a user does with it."""

import json
import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
import webdataset
from PIL import Image

from tests.support import (
    TINY,
    command,
    distance,
    journal,
    on_ranks,
    run,
    start,
    succeed,
    untimed,
    wait_until,
)
from unstyle import InputError, evaluate_generator, export, pack, predict, train, translate
from unstyle.core.generator import Generator
from unstyle.core.locks import locked
from unstyle.core.networks.stargan import Translator
from unstyle.core.ranks import Ranks
from unstyle.launch.assembly import Assembly
from unstyle.launch.banking import fill_bank
from unstyle.launch.generators import with_generator
from unstyle.launch.job import Job
from unstyle.launch.layers import resolve_settings
from unstyle.launch.run_folder import RunFolder
from unstyle.shards.dataset import ShardSet

GAN = {"steps": 12, "image_size": 32, "batch_size": 4, "log_every": 1, "validate_every": 6}
GAN |= {"method.width": 4, "method.ema": 0.5, "method.diversity_steps": 8}
SOURCES = ["flat", "neon", "speckled"]


@pytest.fixture(scope="module")
def generator(shards, tmp_path_factory):
    out = tmp_path_factory.mktemp("generator")
    train("cstargan", data=shards, target="striped", out=out, settings=GAN)
    return out


def train_dir(shards, out, generator, target="striped", settings=None, **options):
    settings = TINY | {"method.generator": generator} | (settings or {})
    return train("dir", data=shards, target=target, out=out, settings=settings, **options)


def test_grids_show_each_image_in_every_domain(generator):
    grids = sorted((generator / "samples").iterdir())
    assert [grid.stem for grid in grids] == ["step-000000006", "step-000000012"]
    assert Image.open(grids[0]).size == (12 * 32, 4 * 32)
    assert distance(*map(Image.open, grids)) > 0


def test_both_stages_resume_exactly_after_kill_9(shards, generator, tmp_path):
    settings = {f"generator.{key}": value for key, value in GAN.items()} | TINY
    settings |= {"checkpoint_every": 2, "steps": 8, "method.translations": 2}
    out = tmp_path / "broken"
    words = command("train", "dir", "--data", shards, "--target", "striped", "--out", out)
    words += [f"{key}={value}" for key, value in settings.items()]
    for stage in (out / "generator", out):
        with start(words) as process:
            wait_until(lambda stage=stage: len(journal(stage)) > 2, process)
            wait_until(RunFolder(stage).has_checkpoint, process)
            process.kill()
        assert not (stage / "result.json").exists()
    assert "Resuming after step" in succeed(words).stderr

    unbroken = tmp_path / "unbroken"
    train_dir(shards, unbroken, generator, settings={"steps": 8, "method.translations": 2})
    for ours, theirs in ((out / "generator", generator), (out, unbroken)):
        assert untimed(journal(ours)) == untimed(journal(theirs))
        assert RunFolder(ours).model.read_bytes() == RunFolder(theirs).model.read_bytes()
    with pytest.raises(InputError, match=r"generator\.steps was 12 and is now 13"):
        train_dir(shards, out, None, settings=settings | {"generator.steps": 13})
    assert train("dir", data=shards, target="striped", out=out, config=out / "config.yaml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": "neon"}, "has seen the target 'neon'"),
        ({"sources": ["flat"]}, "other sources"),
        ({"settings": {"validation.seed": 1}}, "has seen validation images"),
        ({"settings": {"generator.steps": 1}}, "trains no generator for itself"),
        ({"settings": {"method.generator": None}, "workers": 3}, "set generator.batch_size=9"),
        ({"settings": {"method.bank": 1, "method.translations": 2}}, "too few"),
    ],
)
def test_a_generator_that_does_not_fit_is_refused(change, message, shards, generator, tmp_path):
    with pytest.raises(InputError, match=message):
        train_dir(shards, tmp_path, generator, **change)


def test_a_generator_of_other_data_is_refused(images, generator, tmp_path):
    fewer = shutil.copytree(images, tmp_path / "images", ignore=shutil.ignore_patterns("0000.*"))
    pack(fewer, tmp_path / "shards")
    with pytest.raises(InputError, match="another data set"):
        train_dir(tmp_path / "shards", tmp_path / "run", generator)
    with pytest.raises(InputError, match="other data"):
        evaluate_generator(generator, data=tmp_path / "shards")


def test_a_run_knows_its_generator_by_its_weights(shards, generator, tmp_path):
    train_dir(shards, tmp_path / "run", generator)
    moved = shutil.copytree(generator, tmp_path / "moved")
    train_dir(shards, tmp_path / "run", moved)
    other = Generator.load(moved / "model.safetensors")
    doubled = {name: 2 * tensor for name, tensor in other.weights.items()}
    replace(other, weights=doubled).save(moved / "model.safetensors")
    with pytest.raises(InputError, match="the generator's fingerprint was"):
        train_dir(shards, tmp_path / "run", moved)


def volumes(generator):
    return sorted(generator.glob("bank-*/[0-9]*"))


def test_a_bank_is_written_once_and_grows(shards, generator, tmp_path):
    own = shutil.copytree(generator, tmp_path / "generator")
    train_dir(shards, tmp_path / "a", own, settings={"method.bank": 1})
    written = {path: path.stat().st_mtime_ns for path in volumes(own)[0].iterdir()}
    more = {"method.bank": 3, "method.translations": 2, "method.sagnet": True, "seed": 1}
    train_dir(shards, tmp_path / "b", own, settings=more)
    assert {path: path.stat().st_mtime_ns for path in volumes(own)[0].iterdir()} == written
    assert journal(tmp_path / "b")[0]["loss/invariance"] > 0

    first, *others = (ShardSet(volume) for volume in volumes(own))
    assert [other.read(0) != first.read(0) for other in others] == [True, True]
    tars = sorted(map(str, first.folder.glob("*.tar")))
    labels = [int(sample["cls"]) for sample in webdataset.WebDataset(tars, shardshuffle=False)]
    assert labels == ShardSet(shards).index["label"][:120].tolist()


def banking_parts(shards, generator, sources=SOURCES, target="striped", **settings):
    given = TINY | {"method.generator": generator, "method.bank": 2} | settings
    resolved = resolve_settings("dir", "dir-paper", None, given, len(sources))
    job = Job("dir", resolved, shards, sources, target, RunFolder(generator))
    return closing(Assembly(with_generator(job, generator, ShardSet(shards)), Ranks()))


def fill(shards, generator):
    with banking_parts(shards, generator) as parts:
        assert not fill_bank(parts, stop=lambda: parts.engine.ranks.is_first)
        if parts.engine.ranks.is_first:
            assert not list(generator.glob("bank-*/*/*"))
        assert fill_bank(parts, stop=lambda: False)


def test_a_run_that_waits_for_the_bank_can_be_stopped(shards, generator, tmp_path):
    own, answers = shutil.copytree(generator, tmp_path / "generator"), iter([False, True])
    with banking_parts(shards, own) as parts, locked(parts.job.bank / ".lock", busy=None):
        assert not fill_bank(parts, stop=lambda: next(answers))
    assert not volumes(own)


def test_without_the_invariance_term_no_generator_is_trained(shards, tmp_path):
    train_dir(shards, tmp_path, None, settings={"method.lambda_reg": 0, "method.bank": 2})
    assert not (tmp_path / "generator").exists()


def test_workers_write_the_bank_that_one_would(shards, generator, tmp_path):
    alone, together = (shutil.copytree(generator, tmp_path / name) for name in ("one", "two"))
    fill(shards, alone)
    on_ranks(2, fill, tmp_path, shards, together)
    first, second = (ShardSet(volumes(own)[1]) for own in (alone, together))
    # Rounding differs with the size of a batch, and may tip a pixel.
    assert sum(first.read(row) == second.read(row) for row in range(120)) > 60


def test_a_banked_view_shows_the_same_crop_of_the_same_image(shards, tmp_path, monkeypatch):
    # The target's rows lie between the sources', and the translation changes nothing.
    sources, settings = ["flat", "striped"], GAN | {"steps": 1, "image_size": 64}
    train("cstargan", data=shards, sources=sources, target="neon", out=tmp_path, settings=settings)
    monkeypatch.setattr(Translator, "forward", lambda _, x, styles: x.expand(len(styles), *x.shape))
    plain = {f"augment.{key}": 0 for key in ("jitter", "hue", "grey")}
    with banking_parts(shards, tmp_path, sources, "neon", **plain) as parts:
        fill_bank(parts, stop=lambda: False)
        for batches in parts.batches():
            source = batches["source"]
            assert (source.banked - source.images).abs().mean() < 0.04
            assert (source.banked.flip(-1) - source.images).abs().mean() > 0.2


def test_translate_by_latents_and_by_reference(images, generator, tmp_path):
    folder = shutil.copytree(images / "flat/star", tmp_path / "in/stars")
    shutil.copy(folder / "0001.png", folder / "0000.jpg")
    (folder / "0000a.jpg").touch()
    process = run(command("translate", generator, tmp_path / "in", "--out", tmp_path / "a"))
    assert (process.returncode, process.stdout) == (2, f"Wrote 33 images in {tmp_path / 'a'}\n")
    assert "0000a.jpg: empty file" in process.stderr
    assert len(list(tmp_path.glob("a/neon/*.png"))) == 11

    def picture(name, **options):
        [result] = translate(generator, folder / "0001.png", out=tmp_path / name, **options)
        return Image.open(result.files["neon"])

    first = picture("b")
    assert distance(first, picture("c", to="neon")) < 0.1
    assert distance(first, picture("d", seed=1)) > 1
    one, other = (
        picture(n, to=["neon"], reference=images / f"neon/{n}/0000.png") for n in ("star", "square")
    )
    assert distance(one, other) > 0.1
    for options, message in [
        ({}, "exists"),
        ({"to": ["striped"]}, "unknown domain"),
        ({"reference": folder / "0001.png"}, "name it with --to"),
    ]:
        with pytest.raises(InputError, match=message):
            picture("b", **options)


def test_scores_tell_a_changed_image_from_an_unchanged_one(
    shards, generator, tmp_path, monkeypatch
):
    train("erm", data=shards, target="striped", out=tmp_path, settings=TINY)
    words = command("evaluate", generator, "--data", shards, "--judge", tmp_path)
    scores = json.loads(succeed([*words, "--features", "random", "--json"]).stdout)
    assert list(scores) == SOURCES
    assert all(s["diversity"] > 0 and s["kid"] != s["untranslated_kid"] for s in scores.values())

    monkeypatch.setattr(Translator, "forward", lambda _, x, styles: x.expand(len(styles), *x.shape))
    unchanged = evaluate_generator(generator, data=shards, judge=tmp_path, features="random")
    for score in unchanged.values():
        assert (score["images"], score["diversity"]) == (8, 0)
        assert score["label_preservation"] == score["untranslated_accuracy"]
        assert score["kid"] == pytest.approx(score["untranslated_kid"], rel=1e-3, abs=1e-4)
    train(
        "erm",
        data=shards,
        target="striped",
        out=tmp_path / "b",
        settings=TINY | {"validation.seed": 1},
    )
    with pytest.raises(InputError, match="has trained on the images that are scored"):
        evaluate_generator(generator, data=shards, judge=tmp_path / "b")
    with pytest.raises(InputError, match="is a classifier"):
        translate(tmp_path, tmp_path)


def test_a_generator_is_no_classifier(generator, tmp_path):
    with pytest.raises(InputError, match="is a generator"):
        predict(generator, tmp_path)
    with pytest.raises(InputError, match="is a generator"):
        export(generator, tmp_path / "model.onnx")


def test_references_share_a_domain_that_is_drawn_afresh(shards, tmp_path):
    settings = resolve_settings("cstargan", "dir-paper", None, GAN | {"steps": 60}, 3)
    job = Job("cstargan", settings, shards, SOURCES, "striped", RunFolder(tmp_path))
    pairs = np.zeros((3, 3))
    with closing(Assembly(job, Ranks())) as parts:
        for source, first, second in map(dict.values, parts.batches()):
            assert torch.equal(first.domains, second.domains)
            assert not torch.equal(first.images, second.images)
            np.add.at(pairs, (source.domains.numpy(), first.domains.numpy()), 1)
    assert pairs.min() > 12
