import errno
import math
import threading
import time
from dataclasses import replace

import pytest
import torch

from tests.core import cases
from unstyle.core import checkpoints
from unstyle.core.checkpoints import checkpoint_paths, load_newest_checkpoint
from unstyle.core.engine import Engine, Execution
from unstyle.core.errors import InputError, TrainingError
from unstyle.core.events import Observer
from unstyle.core.loop import WARM_UP_STEPS, Loop, Schedule
from unstyle.core.method import Term
from unstyle.core.options import SWADOptions
from unstyle.core.ranks import Ranks
from unstyle.monitoring.exporter import Exporter, Subject

SCHEDULE = Schedule(
    batch_size=8,
    log_every=5,
    validate_every=None,
    select_best=False,
    checkpoint_every=2,
    keep_checkpoints=2,
)


def run_loop(folder, method=None, stop_at=None, validate=lambda *_: {}, observers=(), **schedule):
    resumed = load_newest_checkpoint(folder)
    state = resumed and resumed.tensors
    method = method or cases.TinyGAN()
    engine = Engine(method, Execution(cases.CPU), Ranks(), steps=10, seed=0, state=state)
    loop = Loop(engine, replace(SCHEDULE, **schedule), folder, resumed, validate, observers)
    batches = ({"source": cases.batch(step)} for step in range(loop.progress.step + 1, 11))
    assert loop.run(batches, lambda: loop.progress.step == stop_at) == (stop_at is None)
    return loop


def saved_steps(folder):
    return [int(path.stem.removeprefix("step-")) for path in checkpoint_paths(folder)]


def test_only_the_newest_checkpoints_stay(tmp_path):
    (tmp_path / ".step-000000001.safetensors.partial").write_text("left by a crash")
    run_loop(tmp_path, keep_checkpoints=3)
    assert saved_steps(tmp_path) == [6, 8, 10]
    assert len(list(tmp_path.iterdir())) == 3


def test_training_goes_on_during_a_write_and_does_not_change_it(tmp_path, monkeypatch):
    options = {"swad": SWADOptions(), "checkpoint_every": 6}
    run_loop(tmp_path / "stopped", stop_at=6, **options)
    two_steps_later, write = threading.Event(), checkpoints.write_tensors

    class Signal(Observer):
        def stepped(self, step, times):
            if step == 8:
                two_steps_later.set()

    def slow_write(*arguments):
        assert two_steps_later.wait(30)
        write(*arguments)

    monkeypatch.setattr(checkpoints, "write_tensors", slow_write)
    run_loop(tmp_path, observers=[Signal()], **options)
    checkpoint_paths(tmp_path)[-1].unlink()
    found, expected = map(load_newest_checkpoint, (tmp_path, tmp_path / "stopped"))
    assert found.progress.step == 6
    torch.testing.assert_close(found.tensors, expected.tensors, atol=0, rtol=0)


@pytest.mark.parametrize(("error", "saved"), [(KeyboardInterrupt, []), (ValueError, [2])])
def test_only_an_interrupt_abandons_a_write(error, saved, tmp_path, monkeypatch):
    write = checkpoints.write_tensors

    class Failure(Observer):
        def stepped(self, step, times):
            if step == 3:
                raise error

    monkeypatch.setattr(checkpoints, "write_tensors", lambda *own: (time.sleep(3), write(*own)))
    with pytest.raises(error):
        run_loop(tmp_path, observers=[Failure()])
    assert saved_steps(tmp_path) == saved


@pytest.mark.parametrize("step", [4, 10])
def test_a_failed_write_ends_the_run_and_keeps_the_last(step, tmp_path, monkeypatch):
    write = checkpoints.write_tensors

    def fill_the_disk(path, tensors, facts):
        if facts["step"] == step:
            raise OSError(errno.ENOSPC, "No space left")
        write(path, tensors, facts)

    monkeypatch.setattr(checkpoints, "write_tensors", fill_the_disk)
    with pytest.raises(TrainingError, match=f"cannot write .*{step}.safetensors: No space"):
        run_loop(tmp_path)
    assert saved_steps(tmp_path)[-1] == step - 2


def test_a_stop_writes_a_checkpoint_at_its_own_step(tmp_path):
    run_loop(tmp_path, stop_at=3)
    assert saved_steps(tmp_path) == [2, 3]


@pytest.mark.parametrize("ending", [b"", b"overwrite!"], ids=["cut short", "changed"])
def test_a_damaged_checkpoint_is_passed_over(ending, tmp_path, caplog):
    expected = run_loop(tmp_path / "unbroken").selected()
    run_loop(tmp_path, stop_at=7)
    newest = checkpoint_paths(tmp_path)[-1]
    newest.write_bytes(newest.read_bytes()[:-10] + ending)
    torch.testing.assert_close(run_loop(tmp_path).selected(), expected, atol=0, rtol=0)
    assert newest.name in caplog.text


def test_with_every_checkpoint_damaged_nothing_is_overwritten(tmp_path):
    (tmp_path / "step-000000002.safetensors").write_text("damaged")
    with pytest.raises(InputError, match="every checkpoint"):
        run_loop(tmp_path)


class Spoiled(cases.TinyGAN):
    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def phases(self, batches, step):
        for phase in super().phases(batches, step):
            if step == 7 and "r1" in phase.terms:
                phase.terms["r1"] = Term(self.spoil(phase.terms["r1"].loss))
            yield phase


@pytest.mark.parametrize(
    ("spoil", "name"),
    [(lambda loss: loss + math.inf, "loss/r1"), (lambda x: (0 * x).sqrt(), "gradient_norm/critic")],
)
def test_a_non_finite_step_is_named_and_never_saved(spoil, name, tmp_path):
    with pytest.raises(TrainingError, match=f"{name} is not finite at step 7"):
        run_loop(tmp_path, Spoiled(spoil))
    assert saved_steps(tmp_path) == [4, 6]


def test_the_best_model_survives_a_resume(tmp_path):
    seen, accuracies = [], iter([50, 80, 60, 80, 70])

    def validate(step, weights):
        seen.append(weights)
        return {"a": {"accuracy": next(accuracies), "loss": 0.0}}

    options = {"validate": validate, "validate_every": 2, "select_best": True}
    run_loop(tmp_path, stop_at=7, **options)
    _, step, weights, _ = run_loop(tmp_path, **options).selected()
    assert step == 4
    torch.testing.assert_close(weights, seen[1], atol=0, rtol=0)
    assert not torch.equal(weights["weight"], seen[-1]["weight"])


def test_monitoring_reads_no_tensor_on_the_steps_between_logs(tmp_path):
    """Reading one is what makes a host wait for its GPU."""
    engine = cases.engine_for(cases.TinyGAN())
    exporter = Exporter(Subject("run", 0, {}, {}, 8, 10, 0, lambda: 0), step=0)
    engine.steps, schedule = 10, replace(SCHEDULE, checkpoint_every=100)
    loop, reading_steps = Loop(engine, schedule, tmp_path, None, lambda *_: {}, [exporter]), set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            if function.__name__ in ("item", "tolist", "numpy", "cpu", "__bool__", "__float__"):
                reading_steps.add(loop.progress.step)
            return function(*arguments, **(options or {}))

    batches = [{"source": cases.batch(step)} for step in range(1, 11)]
    with Watch():
        loop.run(iter(batches), lambda: False)
    assert reading_steps == {WARM_UP_STEPS, 5, 10}
