"""The training loop, the same for every method."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from unstyle.core.averaging import ValleyAverage
from unstyle.core.checkpoints import Checkpoint, CheckpointWriter, Progress
from unstyle.core.engine import Engine, section
from unstyle.core.errors import TrainingError
from unstyle.core.evaluation import Score
from unstyle.core.events import Observer, StepTimes
from unstyle.core.method import Batch
from unstyle.core.options import SWADOptions
from unstyle.core.places import Place

# A process's first steps allocate memory, choose kernels and compile, so they are not timed.
WARM_UP_STEPS = 2

Weights = Mapping[str, Tensor]


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    log_every: int
    validate_every: int | None
    select_best: bool
    checkpoint_every: int
    keep_checkpoints: int
    pause_at: int | None = None
    saves_last: bool = True
    swad: SWADOptions | None = None


class Selected(NamedTuple):
    """The model to report: the mean of the weights from step `first` to step `last`."""

    first: int
    last: int
    weights: Weights
    is_average: bool = False


class Loop:
    """Runs an engine to its last step, or until asked to stop.

    `validate` gives the score of a step's deployed weights on each source, if they classify.
    The loop never scores the target, which therefore cannot influence the model it selects.
    """

    def __init__(
        self,
        engine: Engine,
        schedule: Schedule,
        checkpoints: Place,
        resumed: Checkpoint | None,
        validate: Callable[[int, Weights], Mapping[str, Score]],
        observers: Sequence[Observer],
    ) -> None:
        self.engine = engine
        self.schedule = schedule
        self._writer = CheckpointWriter(checkpoints, schedule.keep_checkpoints)
        self.validate = validate
        self.observers = observers
        self.progress = resumed.progress if resumed else Progress()
        state = resumed.tensors if resumed else {}
        self._best: Weights = section(state, "best")
        self._valley = schedule.swad and ValleyAverage(schedule.swad, section(state, "average"))
        self._unchecked: list[dict[str, Tensor]] = []

    def run(self, batches: Iterator[Mapping[str, Batch]], stop: Callable[[], bool]) -> bool:
        """Train on `batches`, which begin at the next step. Returns whether the run is complete."""
        with self._writer:
            return self._take_steps(batches, stop)

    def _take_steps(self, batches: Iterator[Mapping[str, Batch]], stop: Callable[[], bool]) -> bool:
        schedule, last = self.schedule, self.engine.steps
        warm = min(self.progress.step + WARM_UP_STEPS, last - 1)
        started = time.perf_counter()
        while self.progress.step < last:
            self._writer.check()
            step = self.progress.step = self.progress.step + 1
            with self._timing(step) as loaded:
                batch = next(batches)
                loaded()
                self._unchecked.append(self.engine.step(batch, step))
                if self._valley:
                    self._valley.add_step(self.engine.method.deployed())
                stopping = self.engine.ranks.any(stop()) or step == schedule.pause_at
                validating = step == last or _due(step, schedule.validate_every)
                logging = validating or _due(step, schedule.log_every)
                due = schedule.saves_last if step == last else _due(step, schedule.checkpoint_every)
                saving = stopping or due
                if not (logging or saving or step == warm):
                    continue  # only the steps that go on from here wait for the device
                count = len(self._unchecked)
                record = self._checked_readings()
            seconds = time.perf_counter() - started
            if step > warm:
                self.progress.timed_steps += count
                self.progress.timed_seconds += seconds
            if validating:
                record |= self._validate()
            if logging:
                self._log(record, count * schedule.batch_size / seconds)
            if saving:
                self._save()
            if stopping:
                return False
            started = time.perf_counter()
        return True

    def selected(self) -> Selected:
        step, best = self.progress.step, self.progress.best_step
        if best is not None:
            return Selected(best, best, self._best)
        weights = self.engine.deployed_weights()
        if self._valley:
            first, last, average = self._valley.average()
            return Selected(first, last, weights | average, is_average=True)
        return Selected(step, step, weights)

    def images_per_second(self) -> float:
        return self.progress.timed_steps * self.schedule.batch_size / self.progress.timed_seconds

    @contextmanager
    def _timing(self, step: int) -> Iterator[Callable[[], None]]:
        """Tell the observers of the step in the block, which calls back once it has its batch."""
        exchanges = self.engine.ranks.exchanges
        moments, exchanged = [time.perf_counter()], exchanges.seconds
        yield lambda: moments.append(time.perf_counter())
        began, loaded = moments
        exchanging = exchanges.seconds - exchanged
        times = StepTimes(loaded - began, time.perf_counter() - loaded - exchanging, exchanging)
        for observer in self.observers:
            observer.stepped(step, times)

    def _checked_readings(self) -> dict[str, float]:
        """The newest step's readings, once all since the last check are known to be finite."""
        first = self.progress.step - len(self._unchecked) + 1
        keys = [(step, name) for step, own in enumerate(self._unchecked, first) for name in own]
        values = torch.stack([value for own in self._unchecked for value in own.values()])
        self._unchecked.clear()
        [values] = self.engine.ranks.mean([values])
        for (step, name), finite in zip(keys, values.isfinite().tolist(), strict=True):
            if not finite:
                raise self._diverged(name, step)
        readings = zip(keys, values.tolist(), strict=True)
        return {name: value for (step, name), value in readings if step == self.progress.step}

    def _validate(self) -> dict[str, float]:
        weights = self.engine.deployed_weights()
        by_domain = self.validate(self.progress.step, weights)
        if not by_domain:
            return {}
        accuracy = fmean(score["accuracy"] for score in by_domain.values())
        loss = fmean(score["loss"] for score in by_domain.values())
        if self._valley:
            self._valley.add_validation(self.progress.step, weights, loss)
        best = self.progress.best_accuracy
        if self.schedule.select_best and (best is None or accuracy > best):
            self.progress.best_step, self.progress.best_accuracy = self.progress.step, accuracy
            self._best = weights
        return {"validation_accuracy": accuracy, "validation_loss": loss} | {
            f"validation_accuracy/{name}": score["accuracy"] for name, score in by_domain.items()
        }

    def _log(self, readings: Mapping[str, float], images_per_second: float) -> None:
        step = self.progress.step
        rates = {f"lr/{group}": rate for group, rate in self.engine.rates(step).items()}
        record = {"step": step, **readings, **rates, "images_per_second": images_per_second}
        for observer in self.observers:
            observer.recorded(record)

    def _save(self) -> None:
        self._writer.wait()  # so that only one copy of the state is held
        started = time.perf_counter()
        tensors = self.engine.state()
        if not self.engine.ranks.is_first:
            return
        for name, tensor in tensors.items():
            if not tensor.sum().isfinite():
                raise self._diverged(name, self.progress.step)
        tensors |= {f"best/{name}": tensor for name, tensor in self._best.items()}
        if self._valley:
            tensors |= {f"average/{name}": own for name, own in self._valley.state().items()}
        for observer in self.observers:
            observer.saving()

        def report() -> None:
            for observer in self.observers:
                observer.saved(time.perf_counter() - started)

        self._writer.write(Checkpoint(replace(self.progress), tensors), then=report)

    def _diverged(self, name: str, step: int) -> TrainingError:
        for observer in self.observers:
            observer.diverged()
        return TrainingError(
            f"{name} is not finite at step {step}; earlier checkpoints are kept; "
            "lower optimizer.lr or the term's weight, in a new run folder"
        )


def _due(step: int, every: int | None) -> bool:
    return every is not None and step % every == 0
