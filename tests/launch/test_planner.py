"""What a sweep runs and chooses. The runs are real, and take turns in this process."""

import math
import re
import shutil
from pathlib import Path
from statistics import median

import numpy as np
import pytest

from tests.support import TINY
from unstyle import InputError, TrainingError, pack, report
from unstyle.core.ranks import Ranks
from unstyle.launch.sweeps.file import amended_sweep, parse_sweep, sweep_content
from unstyle.launch.sweeps.index import INDEX, read_index, write_index
from unstyle.launch.sweeps.planner import Planner
from unstyle.launch.sweeps.runs import conduct
from unstyle.launch.sweeps.space import Range, draw
from unstyle.launch.worker import work
from unstyle.launch.workspace import Workspace
from unstyle.shards.dataset import ShardSet

QUICK = TINY | {"steps": 1, "validation.fraction": 0.5, "metrics_port": None}
RATES = {"optimizer.lr": [0.001, 0.03]}


def planner_of(shards, out, **content):
    base = {"data": "", "methods": "erm", "targets": "striped", "settings": QUICK}
    before = read_index(out) if (out / INDEX).exists() else None
    return Planner(parse_sweep(base | content), ShardSet(shards), out, before)


def carry_out(shards, out, most=math.inf, **content):
    """The name and pause of each job, in order."""
    planner, workspace, done = planner_of(shards, out, **content), Workspace(), []

    def execute(job):
        work(job, job.seat, Ranks(), lambda: False, workspace=workspace)

    while len(done) < most and (found := planner.next_job()):
        name, job = found
        try:
            conduct(job, workspace, execute)
            planner.ended(name, None)
        except TrainingError as error:
            planner.ended(name, error)
        done.append((name, job.pause_at))
    write_index(out, planner.index)
    return done


def test_the_targets_labels_change_no_choice(images, shards, tmp_path):
    swapped = shutil.copytree(images, tmp_path / "images")
    for folder in sorted((swapped / "striped").iterdir())[1:]:  # all become of the first class
        for path in folder.iterdir():
            path.rename(min(folder.parent.iterdir()) / f"{folder.name}-{path.name}")
    pack(swapped, tmp_path / "swapped")
    content = {
        "seeds": [0, 1],
        "settings": QUICK | {"steps": 4},
        "search": {"optimizer.lr": {"min": 0.001, "max": 0.1, "log": True}},
        "algorithm": "optuna",
        "trials": 4,
        "asha": {"factor": 2, "rungs": 1},
    }
    first = carry_out(shards, tmp_path / "a", **content)
    # The second is also interrupted, and must pick up where it was.
    second = carry_out(tmp_path / "swapped", tmp_path / "b", most=3, **content)
    second += carry_out(tmp_path / "swapped", tmp_path / "b", **content)
    assert first == second
    [a], [b] = (report(tmp_path / name).entries for name in "ab")
    assert a.chosen.point == b.chosen.point
    assert a.chosen.validation == b.chosen.validation
    assert a.chosen.target != b.chosen.target

    assert [pause for _, pause in first].count(2) == 4
    assert sum(bool(trial.target) for trial in a.trials) in (2, 3)  # the others were stopped
    assert [name for name, _ in first if name.endswith("seed-1")] == [a.chosen.runs[1]]
    assert carry_out(shards, tmp_path / "a", **content) == []


def test_asha_promotes_the_best_of_each_rung(shards, tmp_path):
    search = {"optimizer.lr": [n / 100 for n in range(1, 10)]}
    settings = QUICK | {"steps": 90}
    planner = planner_of(shards, tmp_path, search=search, settings=settings, asha=True)
    reached = {}
    while found := planner.next_job():
        name, job = found
        rate, step = job.settings.optimizer.lr, job.pause_at or 90
        reached[rate] = step
        planner.running.pop(name)
        planner.runs[name].validations[step] = score = -rate if step == 10 else rate
        if step == 90:
            planner.runs[name].result = {"validation_accuracy": score}
    assert reached == {0.01: 30, 0.02: 30, 0.03: 90} | {n / 100: 10 for n in range(4, 10)}


def test_optuna_closes_in_where_random_search_does_not():
    space = {"x": Range(1e-4, 1.0, log=True)}

    def distances(guided):
        points, misses = [], []
        for number in range(30):
            scores = [(point, -miss) for point, miss in zip(points, misses, strict=True)]
            points.append(draw(space, points, scores if guided and number >= 8 else ()))
            misses.append(abs(math.log10(points[-1]["x"] / 0.1)))
        return median(misses[15:])

    assert distances(guided=True) < 0.7 * distances(guided=False)
    assert draw({"x": [1, 2]}, [{"x": 1}]) == {"x": 2}
    assert draw({"x": [1, 2]}, [{"x": 1}, {"x": 2}]) is None


def test_leaving_one_source_out_never_trains_on_or_scores_the_target(shards, tmp_path):
    targets = {"target": "striped", "sources": ["flat", "neon"]}
    content = {"targets": targets, "search": RATES, "selection": "leave-one-source-out"}
    assert len(carry_out(shards, tmp_path, **content)) == 2 * (1 + 2)
    extra = list(tmp_path.glob("runs/erm/*/*/without-*/result.json"))
    assert len(extra) == 4
    assert not any("striped" in path.read_text() for path in extra)
    results = report(tmp_path)
    assert "leaving one source out" in results.caption()
    (tmp_path / results.entries[0].chosen.runs[0] / "result.json").unlink()
    assert report(tmp_path).entries[0].accuracy  # the other point's


def test_a_generator_is_shared_by_every_seed_and_lambda(shards, tmp_path):
    generator = {"steps": 1, "image_size": 16, "batch_size": 2, "method.width": 2}
    content = {
        "methods": ["dir"],
        "seeds": [3, 4],
        "settings": QUICK | {"generator": generator},
        "search": {"method.lambda_reg": [0.1, 1]},
    }
    names = [name for name, _ in carry_out(shards, tmp_path, **content)]
    assert [name.partition("/")[0] for name in names] == ["generators"] + ["runs"] * 4
    assert len(carry_out(shards, tmp_path, **content | {"seeds": [5, 3]})) == 2
    content["settings"]["generator"] = generator | {"steps": 2}
    with pytest.raises(InputError, match="the generator's fingerprint was"):
        planner_of(shards, tmp_path, **content)


def test_a_failed_run_ends_nothing_and_is_tried_again(shards, tmp_path):
    content = {"search": {"optimizer.lr": [1e38, 0.01]}, "settings": QUICK | {"steps": 2}}
    failed, _ = carry_out(shards, tmp_path, **content)
    results = report(tmp_path)
    assert "not finite" in results.failures[failed[0]]
    assert results.entries[0].chosen.point == {"optimizer.lr": 0.01}
    assert carry_out(shards, tmp_path, **content) == [failed]
    with pytest.raises(InputError, match="steps was 2 and is now 1"):
        planner_of(shards, tmp_path, search=content["search"])


def test_drawn_points_that_cannot_run_are_replaced_and_none_is_forgotten(shards, tmp_path):
    search = {"optimizer.lr": {"min": 0.01, "max": 1}, "batch_size": [7, 8, 9]}
    settings = {key: value for key, value in QUICK.items() if key != "batch_size"}
    content = {"settings": settings, "search": search, "algorithm": "random", "trials": 6}
    first = planner_of(shards, tmp_path, workers=2, **content).index
    assert [own.point["batch_size"] for own in first.cells[0].candidates] == [8] * 6
    write_index(tmp_path, first)
    write_index(tmp_path, planner_of(shards, tmp_path, targets="neon", **content).index)
    assert planner_of(shards, tmp_path, **content).index.cells == first.cells


def test_a_shared_key_goes_to_the_methods_that_have_it(shards, tmp_path):
    own = {"name": "ablated", "method": "sagnet", "settings": {"method": {"lambda_adv": 0}}}
    search = {"method.lambda_adv": [1, 1.0, "1", 2]}
    content = {"methods": ["erm", "sagnet", own], "targets": "pairs", "search": search}
    cells = planner_of(shards, tmp_path, **content).index.cells
    assert {cell.row: len(cell.candidates) for cell in cells} == {
        "erm": 1,
        "sagnet": 2,
        "ablated": 1,
    }
    assert (len(cells), cells[0].column) == (3 * 12, "flat → neon")


def test_a_mapping_may_hold_paths_ranges_and_arrays():
    given = {"data": Path("a"), "methods": "erm", "seeds": range(2)}
    given["search"] = {"optimizer.lr": np.logspace(-2, -1, 2)}
    sweep = parse_sweep(sweep_content(given))
    assert (sweep.data, sweep.seeds, sweep.search) == ("a", [0, 1], {"optimizer.lr": [0.01, 0.1]})


def test_a_command_narrows_its_file():
    search = {"dropout": [0, 0.5], "optimizer": {"lr": {"min": 0.1, "max": 1}, "momentum": [0, 1]}}
    content = {"data": "a", "methods": "erm", "seeds": [0, 1], "search": search}
    fixed = {"dropout": "0.1", "optimizer.lr": "0.3"}
    sweep = amended_sweep(content, fixed, data=None, targets=["neon"], seeds=["7"])
    assert (sweep.data, sweep.seeds, [own.target for own in sweep.targets]) == ("a", [7], ["neon"])
    assert not sweep.settings
    assert sweep.search == {"optimizer.momentum": [0, 1]} | {k: [v] for k, v in fixed.items()}


def test_a_row_that_overrules_a_word_is_named(caplog):
    rows = ["erm", {"method": "sagnet", "search": {"dropout": {"min": 0, "max": 0.5}}}]
    amended_sweep({"data": "a", "methods": rows}, {"dropout": "0.1", "steps": "2"}, None)
    assert caplog.messages == ["The row sagnet keeps its own dropout"]


@pytest.mark.parametrize("targets", ["all", "pairs", [{"target": "neon", "sources": ["flat"]}]])
def test_a_narrowed_sweeps_runs_are_among_the_wholes(targets, shards, tmp_path):
    def runs(settings=None, only=None):
        sweep = amended_sweep(content, settings, only)
        return Planner(sweep, ShardSet(shards), tmp_path, None).index.runs

    content = {"data": "a", "methods": "erm", "targets": targets, "settings": TINY}
    content["search"] = {"optimizer.lr": [0.01, 0.1]}
    expected = {name for name in runs() if re.search(r"neon[^_/]*/.*=0.1/", name)}
    assert runs({"optimizer.lr": "1e-1"}, ["neon"]) == expected != set()


def test_an_index_never_changes_without_its_extent(shards, tmp_path):
    search = {"optimizer.lr": {"min": 0.01, "max": 1}}
    planner = planner_of(shards, tmp_path, search=search, algorithm="optuna", trials=4)
    states = [(planner.index.extent, repr(planner.index))]
    while found := planner.next_job():
        states.append((planner.index.extent, repr(planner.index)))
        planner.ended(found[0], TrainingError("no luck"))
        states.append((planner.index.extent, repr(planner.index)))
    states.append((planner.index.extent, repr(planner.index)))
    assert len(states) > len(set(states)) == len(dict(states))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"target": "neon"}, "unknown sweep key 'target'; did you mean 'targets'"),
        ({"methods": None}, "lacks the key methods"),
        ({"methods": ["erm", "erm"]}, "have one name"),
        ({"methods": "cstargan"}, "no accuracy to compare"),
        ({"seeds": [0, 0]}, "given twice"),
        ({"seeds": "0, 1"}, "seeds will not do"),
        ({"search": {"seed": [1, 2]}}, "list them under seeds"),
        ({"search": {"steps": [1, 2]}}, "both set and searched"),
        ({"search": {"dropout": [0.1, 2]}}, "dropout cannot be 2"),
        ({"search": {"dropout": []}}, "no values"),
        ({"search": {"dropout": {"min": 0, "max": 0.5}}}, "a grid cannot search a range"),
        ({"search": {"dropout": {"min": 0, "max": 0.5, "log": True}}}, "min above 0"),
        ({"search": {"method.lambda_adv": [1]}}, "none of the sweep's methods has"),
        ({"methods": "sagnet", "search": {"lambda_adv": [1]}}, "mean 'method.lambda_adv'"),
        ({"algorithm": "random"}, "give both or neither"),
        ({"workers": 2, "gpus": 0.5}, "cannot share a GPU"),
        ({"targets": "pairs", "selection": "leave-one-source-out"}, "one source cannot"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_anything_runs(content, message, shards, tmp_path):
    with pytest.raises(InputError, match=message):
        planner_of(shards, tmp_path, **content)
