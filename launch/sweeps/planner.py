"""Which run of a sweep comes next. All that it knows is in the run folders and the index."""

import logging
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace

from unstyle.core.errors import InputError, LostWorkerError, UnstyleError
from unstyle.core.places import Place
from unstyle.launch.job import Job
from unstyle.launch.sweeps.file import SweepFile
from unstyle.launch.sweeps.index import Candidate, Cell, Index, Point
from unstyle.launch.sweeps.rows import Row, columns_of, rows_of
from unstyle.launch.sweeps.runs import Run, Runs, folder_name
from unstyle.launch.sweeps.selection import choose
from unstyle.launch.sweeps.space import contains, draw, grid
from unstyle.shards.dataset import ShardSet

log = logging.getLogger(__name__)

MOST_RUNS = 20_000
_MOST_REFUSED = 50

Goal = tuple[Run, int | None]  # a run, and the step at which to pause it


@dataclass
class _Search:
    cell: Cell
    row: Row
    sources: list[str]
    target: str
    budget: int  # of candidates
    refused: list[Point] = field(default_factory=list)

    @property
    def folder(self) -> str:
        return f"runs/{folder_name(self.cell.row)}/{folder_name(self.cell.column)}"


class Planner:
    """Checks the whole sweep when it is made, and then hands out jobs and hears how they end."""

    def __init__(
        self, sweep: SweepFile, shards: ShardSet, out: Place, before: Index | None
    ) -> None:
        self._sweep = sweep
        self.runs = Runs(sweep, shards, out)
        self.running: dict[str, int | None] = {}
        self._seeds = sweep.seeds[:1] if sweep.is_adaptive else sweep.seeds
        self._open = [
            _Search(Cell(row.name, title, row.protocol), row, *pair, self._budget(row))
            for row in rows_of(sweep)
            for title, pair in columns_of(sweep, shards).items()
        ]
        self._size = sum(search.budget for search in self._open) * len(self._seeds)
        if self._size > MOST_RUNS:
            raise InputError(f"the sweep has over {MOST_RUNS} runs; split it")
        cells = [search.cell for search in self._open]
        self.index = Index(sweep.seeds, self._seeds, sweep.selection, cells)
        self.index.drawn = before.drawn if before else {}
        for search in self._open:
            self._begin(search)

    def next_job(self) -> tuple[str, Job] | None:
        """None if nothing can start before a running job ends."""
        for search in list(self._open):
            goals = list(self._goals(search))
            for run, step in goals:
                if run.generator is not None and run.generator.result is None:
                    run, step = run.generator, None
                if run.name not in self.running:
                    self.running[run.name] = step
                    seat = replace(run.job.seat, restarts=run.restarts)
                    pause = None if step == run.job.settings.steps else step
                    return run.name, replace(run.job, pause_at=pause, seat=seat)
            if not goals:
                self._open.remove(search)
        self.index.is_complete = not self._open and not self.running
        return None

    def ended(self, name: str, failure: UnstyleError | None, *, was_stopped: bool = False) -> Run:
        run, step = self.runs[name], self.running.pop(name)
        run.look()
        # Several workers have had their restarts within the trial.
        is_lost = isinstance(failure, LostWorkerError) and run.job.workers == 1
        if is_lost and run.restarts < run.job.settings.max_restarts:
            run.restarts += 1
        elif not run.has_reached(step) and (failure or not was_stopped):
            run.failure = self.index.failures[name] = str(failure or "it ended early")
        return run

    def progress(self) -> tuple[int, int]:
        """Runs that have finished or failed, of those that are known so far."""
        begun = [
            run for run in self.runs.values() if run.result or run.has_failed or run.validations
        ]
        return len(begun), max(self._size, len(self.runs))

    def _budget(self, row: Row) -> int:
        if self._sweep.trials is None or not row.space:
            return len(grid(row.space))
        return self._sweep.trials

    def _begin(self, search: _Search) -> None:
        space = search.row.space
        if self._sweep.algorithm == "grid" or not space:
            points = grid(space)
        else:
            drawn = self.index.drawn.get(search.folder, [])
            points = [point for point in drawn if contains(space, point)][: search.budget]
        for point in points:
            self._add(search, point)
        self._draw(search)

    def _add(self, search: _Search, point: Point) -> None:
        """Refuses a point that cannot run, or whose folders hold other runs."""
        words = (f"{key.removeprefix('method.')}={point[key]}" for key in sorted(point))
        folder = f"{search.folder}/{folder_name(','.join(words) or 'default')}"
        runs = {seed: f"{folder}/seed-{seed}" for seed in self._sweep.seeds}
        without = {name: f"{folder}/without-{folder_name(name)}" for name in search.sources}
        candidate = Candidate(point, runs, without)
        for seed in self._seeds:
            self._run(search, candidate, seed)
        if self._sweep.selection == "leave-one-source-out" and search.budget > 1:
            for source in search.sources:
                self._run_without(search, candidate, source)
        search.cell.candidates.append(candidate)

    def _draw(self, search: _Search) -> None:
        candidates = search.cell.candidates
        while len(candidates) < search.budget and (scores := self._guidance(search)) is not None:
            tried = [own.point for own in candidates] + search.refused
            point = draw(search.row.space, tried, scores)
            if point is None or len(search.refused) > _MOST_REFUSED:
                search.budget = len(candidates)
                continue
            try:
                self._add(search, point)
            except InputError as error:  # such as a batch that the workers cannot share
                log.warning("Passing over a point: %s", error)
                search.refused.append(point)
            else:
                self.index.drawn.setdefault(search.folder, []).append(point)
        if not candidates:
            raise InputError(f"no point of the search of {search.cell.row} can run; correct it")

    def _guidance(self, search: _Search) -> list[tuple[Point, float]] | None:
        """Optuna's first third is random. Later points wait for all but a few of the scores."""
        candidates = search.cell.candidates
        if self._sweep.algorithm != "optuna" or len(candidates) < max(2, search.budget // 3):
            return []
        runs = [(own.point, self.runs[own.runs[self._seeds[0]]]) for own in candidates]
        scores = [(point, s) for point, run in runs if (s := run.latest_validation) is not None]
        awaited = sum(run.latest_validation is None and not run.has_failed for _, run in runs)
        return scores if awaited <= search.budget // 8 else None

    def _goals(self, search: _Search) -> Iterator[Goal]:
        """What the cell still needs, running or not."""
        self._draw(search)
        candidates = search.cell.candidates
        runs = [self._run(search, own, seed) for seed in self._seeds for own in candidates]
        is_settled = len(candidates) == search.budget
        if self._sweep.asha:
            runs, is_settled = yield from self._climb(runs, is_settled, self._sweep.asha.factor)
        if self._sweep.selection == "leave-one-source-out" and search.budget > 1:
            runs += [
                self._run_without(search, own, source)
                for own in candidates
                if not self._sweep.asha or self.runs[own.runs[self._seeds[0]]].result
                for source in search.sources
            ]
        yield from (left := _unmet(runs, None))
        if is_settled and not left:
            best = choose(candidates, self._sweep.selection, self._seeds, self._result)
            seeds = self._sweep.seeds if best else []
            yield from _unmet([self._run(search, best, seed) for seed in seeds if best], None)

    def _climb(
        self, runs: list[Run], is_settled: bool, factor: int
    ) -> Generator[Goal, None, tuple[list[Run], bool]]:
        """ASHA: the best of those at a rung go on, without waiting for the rest to reach it.

        Returns those that are to finish, and whether that is final.
        """
        promoted = runs
        for level in range(len(runs[0].rungs)):
            left = [goal for run in promoted for goal in _unmet([run], run.rungs[level])]
            yield from left
            is_settled = is_settled and not left
            there = [run for run in runs if run.rungs[level] in run.validations]
            ranked = sorted(there, key=lambda run: -run.validations[run.rungs[level]])
            places = (math.ceil if is_settled else math.floor)(len(ranked) / factor)
            promoted = [run for run in ranked if not run.has_failed][:places]
        # One that was promoted and then overtaken may still win, so it is waited for.
        return promoted + [run for run in runs if run.name in self.running], is_settled

    def _run(self, search: _Search, candidate: Candidate, seed: int) -> Run:
        name = candidate.runs[seed]
        return self.runs.plan(
            name, search.row, candidate.point, search.sources, search.target, seed
        )

    def _run_without(self, search: _Search, candidate: Candidate, source: str) -> Run:
        rest = [name for name in search.sources if name != source]
        name = candidate.without[source]
        return self.runs.plan(name, search.row, candidate.point, rest, source, self._seeds[0])

    def _result(self, name: str) -> dict[str, object] | None:
        return self.runs[name].result if name in self.runs else None


def _unmet(runs: list[Run], step: int | None) -> list[Goal]:
    return [(run, step) for run in runs if not (run.has_reached(step) or run.has_failed)]
