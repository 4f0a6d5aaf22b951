"""The papers' table: a row for each method, a column for each target."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from statistics import fmean, stdev
from typing import Any, NamedTuple

from unstyle.core.places import Place

MISSING = "missing"
_RULES = {
    "source-validation": "source validation",
    "leave-one-source-out": "leaving one source out",
    "oracle": "the ORACLE, which sees the target: an upper bound, and no measure of generalization",
}


class Estimate(NamedTuple):
    mean: float
    error: float | None  # the standard error, which one seed does not have
    seeds: int

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.error is None else f" ± {self.error:.1f}")


def estimate(values: Collection[float]) -> Estimate | None:
    count = len(values)
    error = stdev(values) / sqrt(count) if count > 1 else None
    return Estimate(fmean(values), error, count) if count else None


@dataclass(frozen=True)
class Trial:
    """A point of a search. The accuracies are those of its finished runs, by seed."""

    point: Mapping[str, Any]
    runs: Mapping[int, str]
    validation: Mapping[int, float]
    target: Mapping[int, float]


@dataclass(frozen=True)
class Entry:
    row: str
    column: str
    protocol: str
    trials: list[Trial]
    chosen: Trial | None

    @cached_property
    def accuracy(self) -> Estimate | None:
        return estimate(self.chosen.target.values()) if self.chosen else None


@dataclass(frozen=True)
class Results:
    entries: list[Entry]
    seeds: list[int]
    selection: str
    failures: Mapping[str, str]  # by run
    is_complete: bool
    folder: Place  # of the report's files

    @property
    def page(self) -> Place:
        return self.folder / "report.html"

    @cached_property
    def rows(self) -> dict[str, dict[str, Entry]]:
        rows: dict[str, dict[str, Entry]] = {}
        for entry in self.entries:
            rows.setdefault(entry.row, {})[entry.column] = entry
        return rows

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(entry.column for entry in self.entries))

    def mean(self, row: str) -> Estimate | None:
        """Over the columns, on the seeds that all of them have."""
        entries = self.rows[row]
        chosen = [entry.chosen.target for entry in entries.values() if entry.chosen]
        if len(chosen) < len(self.columns):
            return None
        seeds = [seed for seed in self.seeds if all(seed in own for own in chosen)]
        return estimate([fmean(own[seed] for own in chosen) for seed in seeds])

    def accuracy_table(self) -> list[list[str]]:
        """With its header first."""
        columns, mark = self.columns, " (oracle)" * (self.selection == "oracle")
        lines = [["Method", "Protocol", *columns, "Mean"]]
        for row, entries in self.rows.items():
            found = [entries[name].accuracy if name in entries else None for name in columns]
            protocol = next(iter(entries.values())).protocol
            lines.append([row + mark, protocol, *map(self._shown, [*found, self.mean(row)])])
        return lines if len(columns) > 1 else [line[:-1] for line in lines]

    def choice_table(self) -> list[list[str]] | None:
        """The chosen value of each searched setting, if anything was searched."""
        lines = [["Method", "Chosen", *self.columns]]
        for row, entries in self.rows.items():
            keys = {key: 0 for own in entries.values() for t in own.trials for key in t.point}
            chosen = [entries[name].chosen if name in entries else None for name in self.columns]
            for key in keys:
                lines.append([row, key, *(str(t.point[key]) if t else MISSING for t in chosen)])
        return lines if len(lines) > 1 else None

    def caption(self) -> str:
        count = len(self.seeds)
        spread = f"mean ± standard error over {count} seeds" if count > 1 else "one seed"
        text = f"Target accuracy in percent, {spread}. Selected by {_RULES[self.selection]}."
        if self.failures or not self.is_complete:
            text += " Some runs have failed or are yet to finish, so choices may change."
        return text

    def _shown(self, found: Estimate | None) -> str:
        if found is None:
            return MISSING
        planned = len(self.seeds)
        return f"{found}" + (f" ({found.seeds} of {planned} seeds)" * (found.seeds < planned))
