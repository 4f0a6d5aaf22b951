"""`sweep`: run what a sweep file asks for and its folder lacks."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from unstyle.core.errors import InputError, StoppedError
from unstyle.core.locks import locked
from unstyle.core.places import Place, locate
from unstyle.launch.cluster.messages import Ended, Ready, demand_of
from unstyle.launch.cluster.supervisor import Driver, ray_driver
from unstyle.launch.launchers import launched_count
from unstyle.launch.report import report
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.signals import StopRequest, stop_on_signals
from unstyle.launch.sweeps.file import amended_sweep, sweep_content
from unstyle.launch.sweeps.index import INDEX, Index, read_index, write_index
from unstyle.launch.sweeps.planner import Planner
from unstyle.launch.sweeps.runs import Run, conduct
from unstyle.monitoring.report.results import Results
from unstyle.monitoring.terminal import counting
from unstyle.shards.dataset import ShardSet
from unstyle.shards.format import MANIFEST

log = logging.getLogger(__name__)


def sweep(
    file: str | Path | Mapping[str, Any],
    *,
    out: str | Path,
    data: str | Path | None = None,
    targets: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
) -> Results:
    """Run a sweep on Ray Tune. Repeating the call does only what is missing.

    Args:
        file: A sweep file, or its content.
        data: Shards to use in place of the file's.
        targets: Only these, each with the sources that the file gives it.
        seeds: Seeds in place of the file's.
        settings: Settings that override the file's shared ones, and its shared search.
        address: A Ray cluster, as for `train`; by default, this machine alone.

    Returns:
        What `report` returns. A failed run does not raise, and is among its `failures`.
    """
    if launched_count():
        raise InputError("a sweep starts its own workers; run it once, without a launcher")
    plan = amended_sweep(sweep_content(file), settings, targets, data=data, seeds=seeds)
    shards, folder = ShardSet(locate(plan.data)), locate(out)
    if not (folder / INDEX).exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds files but no sweep; choose a new or empty --out")

    with locked(folder / ".lock", busy=f"{folder} is in use by another process; wait for it"):
        before = read_index(folder) if (folder / INDEX).exists() else None
        planner, stop = Planner(plan, shards, folder, before), StopRequest()
        if before and (left_out := _finished_and_left_out(before, planner.index, folder)):
            log.warning(
                "The report will leave out %d finished runs; they stay in %s, and the "
                "command that made them brings them back",
                left_out,
                folder,
            )
        first = planner.next_job()
        write_index(folder, planner.index)
        if first:
            demand = replace(
                demand_of(first[1]),
                gpus=plan.gpus,
                cpus=plan.cpus,
                is_one_of_many=True,
                shared=(shards.folder / MANIFEST, folder / INDEX),
            )
            with (
                stop_on_signals(stop),
                ray_driver(demand, address, folder / "workers.log", stop) as driver,
            ):
                driver.start(first[0], partial(conduct, first[1]))
                _feed(planner, driver, folder, stop)
    if stop():
        raise StoppedError("stopped; repeat the command to go on", stop.number)
    return report(out)


def _finished_and_left_out(before: Index, now: Index, folder: Place) -> int:
    return sum(RunFolder(folder / name).result.exists() for name in before.runs - now.runs)


def _feed(planner: Planner, driver: Driver, folder: Place, stop: Callable[[], bool]) -> None:
    room, written = 0, planner.index.extent
    with counting("sweep") as show:
        while planner.running:
            match driver.receive():
                case Ready(slots):
                    log.info("There is room for %d runs at once", slots)
                    room = 2 * slots  # a process that ends one run finds the next waiting
                case Ended(str(name), failure) if name in planner.running:
                    run = planner.ended(name, failure, was_stopped=stop())
                    _announce(run, failure, *planner.progress())
            jobs = []
            while not stop() and len(planner.running) < room and (job := planner.next_job()):
                jobs.append(job)
            if planner.index.extent != written:
                write_index(folder, planner.index)  # first, so that no run is of a forgotten point
                written = planner.index.extent
            for name, own in jobs:
                driver.start(name, partial(conduct, own))
            show(*planner.progress())


def _announce(run: Run, failure: Exception | None, done: int, total: int) -> None:
    title = f"[{done}/{total}] {run.name}"
    if run.failure:
        log.warning("%s failed: %s", title, run.failure)
    elif failure:
        log.warning("%s: %s; trying again", title, str(failure).partition(";")[0])
    elif run.result and "validation_accuracy" not in run.result:
        log.info("%s has finished", title)
    elif (score := run.latest_validation) is not None:
        when = "" if run.result else f" at step {max(run.validations)}"
        log.info("%s: %.2f%% on source validation%s", title, score, when)
