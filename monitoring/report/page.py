"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from unstyle.core.events import Record
from unstyle.monitoring.report.charts import Chart, Sample, chart
from unstyle.monitoring.report.results import Results, estimate
from unstyle.monitoring.report.templates import render

_MOST_POINTS = 150  # in a curve


@dataclass(frozen=True)
class RunDetails:
    title: str
    folder: str
    target: str
    settings: Mapping[str, Any]
    journal: Sequence[Record]
    result: Mapping[str, Any] | None
    grid: bytes | None  # a PNG file


def render_page(title: str, results: Results, runs: Sequence[RunDetails]) -> str:
    return render(
        "page.html",
        title=title,
        results=results,
        searches=list(_search_charts(results)),
        runs=[(run, list(_curves(run.journal))) for run in runs],
    )


def _search_charts(results: Results) -> Iterator[Chart]:
    """Accuracy against each searched setting, with a line for each target."""
    for row, entries in results.rows.items():
        keys = {key: 0 for own in entries.values() for trial in own.trials for key in trial.point}
        for key in keys:
            for kind, title in (("validation", "source validation"), ("target", "target")):
                series = {
                    column: [
                        Sample(trial.point[key], found.mean, found.error)
                        for trial in entry.trials
                        if (found := estimate(getattr(trial, kind).values()))
                    ]
                    for column, entry in entries.items()
                }
                if any(series.values()):
                    yield chart(f"{row}: {title}, %", key, series, dots=True, joined=len(keys) == 1)


def _curves(journal: Sequence[Record]) -> Iterator[Chart]:
    keys = list({key: 0 for record in journal for key in record})
    domains = {k.partition("/")[2]: k for k in keys if k.startswith("validation_accuracy/")}
    if domains:
        series = {name: _curve(journal, key) for name, key in domains.items()}
        yield chart("Source validation, %", "step", series)
    if journal:
        speed = {"": _curve(journal, "images_per_second")}
        yield chart("Images a second", "step", speed, from_zero=True)
    for key in keys:
        kind, _, name = key.partition("/")
        if kind in ("loss", "health"):
            yield chart(f"{kind.title()}: {name}", "step", {"": _curve(journal, key)})


def _curve(journal: Sequence[Record], key: str) -> list[Sample]:
    """A long one is averaged in stretches."""
    records = [record for record in journal if key in record]
    stretch = -(-len(records) // _MOST_POINTS)
    parts = (records[start : start + stretch] for start in range(0, len(records), stretch))
    return [Sample(part[-1]["step"], fmean([record[key] for record in part])) for part in parts]
