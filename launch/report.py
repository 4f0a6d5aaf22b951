"""`report`: the papers' table of a sweep or a folder of runs, in every format."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from unstyle.core.errors import InputError, unknown
from unstyle.core.files import write_text, writing_in
from unstyle.core.places import Place, listing, locate
from unstyle.launch.gathering import index_of, run_in
from unstyle.launch.layers import flatten
from unstyle.launch.run_config import read_config
from unstyle.launch.run_folder import RunFolder
from unstyle.launch.sweeps.index import Candidate, Cell, Index, Rule
from unstyle.launch.sweeps.selection import choose
from unstyle.launch.targets import TEST_SHARE
from unstyle.monitoring.journal import read_journal
from unstyle.monitoring.report.formats import FORMATS
from unstyle.monitoring.report.page import RunDetails, render_page
from unstyle.monitoring.report.results import Entry, Results, Trial

log = logging.getLogger(__name__)

ResultOf = Callable[[str], dict[str, Any] | None]


def report(
    folder: str | Path, *, selection: Rule | None = None, out: str | Path | None = None
) -> Results:
    """Tabulate a sweep, a run or a folder of runs, finished or not, and write the report's files.

    Args:
        selection: The rule that chooses among a cell's points; by default, the sweep's own.
        out: Where to write; by default, `report` inside the folder.
    """
    if selection not in (None, *get_args(Rule)):
        raise unknown("selection", str(selection), get_args(Rule))
    place = locate(folder)
    index = index_of(place)

    @cache
    def stored(name: str) -> dict[str, Any]:
        run = run_in(place, name)
        return run.read_result() if run.result.exists() else {}

    def result_of(name: str) -> dict[str, Any] | None:
        return None if stored(name).get("target_accuracy") is None else stored(name)

    def is_scored(cell: Cell) -> bool:
        names = (name for own in cell.candidates for name in own.runs.values())
        if cell.classifies and any(stored(name) and not result_of(name) for name in names):
            log.info("Leaving %s on %s out of the table: it has no labels", cell.row, cell.column)
            return False
        return cell.classifies

    rule = selection or index.selection
    everything = [_entry(cell, index, rule, result_of) for cell in index.cells]
    entries = [own for own, cell in zip(everything, index.cells, strict=True) if is_scored(cell)]
    _check_rule(rule, index, entries, place)
    results = Results(
        _by_test_share(entries, result_of),
        index.seeds,
        rule,
        index.failures,
        index.is_complete,
        locate(out or place / "report"),
    )
    details = [own for entry in everything if (own := _details(entry, place))]
    files = {name: write(results) for name, write in FORMATS.items()}
    files[results.page.name] = render_page(place.name, results, details)
    with writing_in(results.folder):
        for name, text in files.items():
            write_text(results.folder / name, text)
    return results


def _entry(cell: Cell, index: Index, rule: Rule, result_of: ResultOf) -> Entry:
    def trial(candidate: Candidate) -> Trial:
        done = {seed: own for seed, name in candidate.runs.items() if (own := result_of(name))}
        return Trial(
            candidate.point,
            candidate.runs,
            {seed: result["validation_accuracy"] for seed, result in done.items()},
            {seed: result["target_accuracy"] for seed, result in done.items()},
        )

    trials = [trial(candidate) for candidate in cell.candidates]
    best = choose(cell.candidates, rule, index.search_seeds, result_of)
    chosen = None if best is None else trials[cell.candidates.index(best)]
    return Entry(cell.row, cell.column, cell.protocol, trials, chosen)


def _by_test_share(entries: list[Entry], result_of: ResultOf) -> list[Entry]:
    """An in-domain run fills a column for each of its sources."""

    def scores(run: str) -> dict[str, float]:
        domains = (result_of(run) or {}).get("domains", {})
        return {name: own["accuracy"] for name, own in domains.items() if name.endswith(TEST_SHARE)}

    def on(share: str, trial: Trial) -> Trial:
        return replace(trial, target={s: scores(trial.runs[s])[share] for s in trial.target})

    shares: dict[str, list[str]] = {}
    for entry in entries:
        for run in entry.chosen.runs.values() if entry.chosen else ():
            shares[entry.column] = shares.get(entry.column) or list(scores(run))
    divided = []
    for entry in entries:
        divided += [
            replace(
                entry,
                column=f"{share.removesuffix(TEST_SHARE)} ({entry.column})",
                trials=[on(share, trial) for trial in entry.trials],
                chosen=entry.chosen and on(share, entry.chosen),
            )
            for share in shares.get(entry.column, [])
        ] or [entry]
    return divided


def _check_rule(rule: Rule, index: Index, entries: list[Entry], place: Place) -> None:
    if rule == index.selection:
        return
    for entry in entries:
        names = [trial.runs[seed] for trial in entry.trials for seed in trial.target]
        if rule == "oracle":
            configs = (read_config(run_in(place, name)) for name in names)
            lacking = any(config["settings"]["select"] != "last" for config in configs)
        else:
            lacking = bool(names) and entry.chosen is None
        if lacking:
            raise InputError(
                f"{place} lacks the runs that {rule} compares; sweep with selection: {rule}"
            )


def _details(entry: Entry, place: Place) -> RunDetails | None:
    """Of the chosen point's first run, or before there is one, of any that has begun."""
    for trial in [entry.chosen] if entry.chosen else entry.trials:
        for seed in sorted(trial.runs, key=lambda seed: seed not in trial.target):
            run = run_in(place, trial.runs[seed])
            if run.config.exists():
                config = read_config(run)
                return RunDetails(
                    title=f"{entry.row}, {entry.column}",
                    folder=trial.runs[seed],
                    target=config["target"],
                    settings=flatten(config["settings"]),
                    journal=read_journal(run.journal),
                    result=run.read_result() if run.result.exists() else None,
                    grid=_newest_grid(run, config, place),
                )
    return None


def _newest_grid(run: RunFolder, config: dict[str, Any], place: Place) -> bytes | None:
    """The run's own, or its generator's."""
    folders = [run.path, run.generator]
    if given := config["settings"]["method"].get("generator"):
        # A sweep's folder may have moved since.
        folders += [place / "generators" / Path(given).name, locate(given)]
    for folder in folders:
        if grids := listing(RunFolder(folder).samples, "step-*.png"):
            return grids[-1].read_bytes()
    return None
