"""The plain scripts give unstyle's answers, and the timers run. No test judges a time."""

import pytest

import unstyle
from benchmarks import alternatives
from benchmarks.inputs import Inputs
from benchmarks.interfaces import measure
from benchmarks.soak import soak
from unstyle.core.analysis.categories import IMAGENET_CATEGORIES


@pytest.fixture(scope="module")
def inputs(images, tmp_path_factory):
    return Inputs(images, tmp_path_factory.mktemp("inputs"), count=8)


def test_the_plain_script_predicts_what_unstyle_does(inputs, capsys):
    (run, weights), folder = inputs.classifier, inputs.one.parent
    alternatives.predict(weights, folder)
    theirs = [float(line.split("\t")[-1]) for line in capsys.readouterr().out.splitlines()]
    ours = [max(own.probabilities.values()) for own in unstyle.predict(run, folder)]
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_the_plain_script_finds_unstyles_shape_bias(images, inputs, tmp_path):
    (model, weights), classes = inputs.categorizer, ",".join(IMAGENET_CATEGORIES)
    stimuli = Inputs(images, tmp_path, count=16).stimuli
    [[theirs]] = alternatives.analyze("", "0", stimuli, classes, weights)
    [ours] = unstyle.analyze(model, stimuli=stimuli, out=tmp_path).models
    assert 0 < ours.cues.shape_bias == pytest.approx(theirs)


def test_commands_and_functions_are_timed_beside_the_scripts(inputs):
    results = measure(inputs, ["start", "inspect"])
    assert list(results["start"]["--help"]) == ["unstyle"]
    assert all(row["ratio"]["seconds"] > 0 for row in results["inspect"].values())


def test_a_soak_opens_no_more_files_as_it_goes():
    first, _, last = soak(30)["files"]
    assert last <= first + 1  # the loader may be reading one
