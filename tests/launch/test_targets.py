"""What adaptation and in-domain runs see of their data, and what they are scored on."""

import shutil
from contextlib import closing
from dataclasses import asdict

import numpy as np
import pytest

import unstyle
from tests.support import TINY
from unstyle.core.errors import InputError
from unstyle.core.methods import find_method
from unstyle.core.options import ShotOptions
from unstyle.core.ranks import Ranks
from unstyle.launch.assembly import Assembly
from unstyle.launch.request import plan_job
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.targets import target_rows, told_rows
from unstyle.shards.dataset import ShardSet
from unstyle.shards.splits import SplitOptions, in_domain_rows, source_rows

SMALL = TINY | {"backbone": "resnet18", "steps": 2, "batch_size": 4}


def plan(method, shards, target="striped", sources=None, **settings):
    data, run = ShardSet(shards), RunFolder(shards)
    return plan_job(method, data, target, run, sources=sources, settings=SMALL | settings)


def told_and_scored(shards, **settings):
    job = plan("mme", shards, **settings)
    own = ShardSet(shards), "striped", job.shots, asdict(job.settings)
    return told_rows(*own), target_rows(*own)


@pytest.fixture(scope="module")
def unlabelled(images, tmp_path_factory):
    folder = shutil.copytree(images, tmp_path_factory.mktemp("loose") / "images")
    for path in list(folder.glob("striped/*/*")):
        path.rename(folder / f"striped/{path.parent.name}-{path.name}")
    unstyle.pack(folder, folder.parent / "shards")
    return folder.parent / "shards"


@pytest.mark.parametrize("shots", [1, 3])
def test_shots_are_drawn_by_seed_and_never_scored(shots, shards):
    data = ShardSet(shards)
    told, scored = told_and_scored(shards, **{"method.shots": shots})
    assert np.bincount(data.index["label"][told]).tolist() == [shots] * 4
    assert sorted([*told, *scored]) == data.rows("striped").tolist()
    assert told_and_scored(shards, seed=1, **{"method.shots": shots})[0].tolist() != told.tolist()


def test_a_setting_that_is_only_called_shots_holds_nothing_back(shards, tmp_path, monkeypatch):
    monkeypatch.setattr(find_method("erm"), "Settings", ShotOptions)
    settings = SMALL | {"method.shots": 2}
    result = unstyle.train("erm", data=shards, target="striped", out=tmp_path, settings=settings)
    assert result["domains"]["striped"]["images"] == len(ShardSet(shards).rows("striped"))


def test_mmes_lists_choose_the_shots(images, tmp_path):
    names = sorted(str(path.relative_to(images)) for path in images.glob("*/*/*"))
    shots = [name for name in names if name.startswith("striped") and name.endswith("0007.png")]
    (tmp_path / "labeled_source_images_all.txt").write_text("\n".join(names))
    (tmp_path / "labeled_target_images_striped_1.txt").write_text("\n".join(shots))
    unstyle.pack(images, tmp_path / "shards", lists=tmp_path)
    told, _ = told_and_scored(tmp_path / "shards", **{"method.shots": 1})
    assert sorted(map(ShardSet(tmp_path / "shards").name_of, told)) == shots


def test_only_the_shots_carry_the_targets_labels(shards):
    job = plan("mme", shards)
    with closing(Assembly(job, Ranks())) as parts:
        read, rows = parts.loader.data.read, []
        batches = next(parts.batches())
        assert batches["target"].labels is None
        assert [len(own.images) for own in batches.values()] == [4, 4, 8]
    with closing(Assembly(plan("st", shards, steps=5), Ranks())) as parts:
        parts.loader.data.read = lambda row: rows.append(row) or read(row)
        list(parts.batches())
    of_target = set(rows) & set(ShardSet(shards).rows("striped"))
    assert of_target == set(told_and_scored(shards)[0])


def test_evaluate_repeats_an_adapted_runs_score(shards, tmp_path):
    result = unstyle.train("mme", data=shards, target="striped", out=tmp_path, settings=SMALL)
    score = unstyle.evaluate(tmp_path, data=shards)["striped"]
    assert (score["role"], score["images"]) == ("adapted", 40 - 12)
    assert score["confusion"] == result["domains"]["striped"]["confusion"]


def test_a_target_without_labels_is_adapted_to(unlabelled, tmp_path):
    result = unstyle.train("dann", data=unlabelled, target="striped", out=tmp_path, settings=SMALL)
    assert result["target_accuracy"] is None
    assert [*unstyle.evaluate(tmp_path, data=unlabelled)] == ["flat", "neon", "speckled"]
    assert unstyle.report(tmp_path).page.exists()
    assert unstyle.analyze(tmp_path).models[0].to_target.images == 12
    assert plan("erm", unlabelled, "flat").sources == ["neon", "speckled"]


@pytest.mark.parametrize(
    ("method", "target", "arguments", "message"),
    [
        ("mme", "striped", {}, "needs labels"),
        ("erm", "flat", {"sources": ["striped"]}, "has no labels"),
        ("mme", "flat", {"method.shots": 10}, "no image to score"),
        ("erm", "in-domain", {}, "set validation.test_fraction"),
        ("erm", "flat", {"validation.test_fraction": 0.5}, "is for --target in-domain"),
        ("dann", "in-domain", {"validation.test_fraction": 0.5}, "adapts to a target"),
    ],
)
def test_what_the_labels_do_not_allow_is_refused(method, target, arguments, message, unlabelled):
    with pytest.raises(InputError, match=message):
        plan(method, unlabelled, target, **arguments)


@pytest.mark.parametrize(("fraction", "sizes"), [(0.25, [27, 3, 10]), (0.5, [18, 2, 20])])
def test_an_in_domain_test_share_neither_trains_nor_validates(fraction, sizes, shards):
    data, split = ShardSet(shards), SplitOptions(test_fraction=fraction)
    parts = [*source_rows(data, "neon", split), in_domain_rows(data, "neon", split)]
    assert [*map(len, parts)] == sizes
    assert sorted(np.concatenate(parts)) == data.rows("neon").tolist()


def test_an_in_domain_run_fills_a_column_for_each_domain(shards, tmp_path):
    settings = SMALL | {"validation.test_fraction": 0.25}
    result = unstyle.train("erm", data=shards, target="in-domain", out=tmp_path, settings=settings)
    tests = {name: result["domains"][f"{name}/test"] for name in result["sources"]}
    assert [score["images"] for score in tests.values()] == [10] * 4
    again = unstyle.evaluate(tmp_path, data=shards, domains=["neon"])["neon/test"]
    assert (again["role"], again["confusion"]) == ("test", tests["neon"]["confusion"])
    table = unstyle.report(tmp_path)
    found = {column: entry.accuracy.mean for column, entry in table.rows["erm"].items()}
    assert found == {f"{name} (in-domain)": score["accuracy"] for name, score in tests.items()}
    assert table.mean("erm").mean == pytest.approx(result["target_accuracy"])
