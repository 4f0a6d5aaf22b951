"""`sweep.json`: which runs make up each cell of a table. Their scores stay in their own folders."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter

from unstyle.core.errors import InputError
from unstyle.core.files import write_text
from unstyle.core.places import Place

FORMAT_VERSION = 1
INDEX = "sweep.json"

Rule = Literal["source-validation", "leave-one-source-out", "oracle"]
Point = dict[str, Any]  # a value for each searched setting


@dataclass
class Candidate:
    """A point, and the folders that its runs have or would have, relative to the index."""

    point: Point
    runs: dict[int, str]  # by seed
    without: dict[str, str] = field(default_factory=dict)  # by the source that is held out


@dataclass
class Cell:
    row: str
    column: str
    protocol: str
    candidates: list[Candidate] = field(default_factory=list)
    classifies: bool = True  # a generator is shown, but has no place in the table


@dataclass
class Index:
    seeds: list[int]
    search_seeds: list[int]  # those on which candidates are compared
    selection: Rule
    cells: list[Cell]
    failures: dict[str, str] = field(default_factory=dict)  # by folder
    # Every point ever drawn for a cell, so that one which leaves the file may come back.
    drawn: dict[str, list[Point]] = field(default_factory=dict)
    is_complete: bool = False  # nothing is left to run, unless it failed

    @property
    def runs(self) -> set[str]:
        return {run for cell in self.cells for own in cell.candidates for run in own.runs.values()}

    @property
    def extent(self) -> tuple[int, int, bool]:
        """An index only grows while its sweep runs, so this changes whenever it does."""
        return (
            sum(len(cell.candidates) for cell in self.cells),
            len(self.failures),
            self.is_complete,
        )


def write_index(folder: Place, index: Index) -> None:
    content = {"format_version": FORMAT_VERSION, **asdict(index)}
    try:
        write_text(folder / INDEX, json.dumps(content, indent=1) + "\n")
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}; put that right") from error


def read_index(folder: Place) -> Index:
    try:
        content = json.loads((folder / INDEX).read_bytes())
        if content.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{folder} is in a newer format; upgrade unstyle")
        return TypeAdapter(Index).validate_python(content)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / INDEX} is damaged; copy it again") from error


def column_title(sources: list[str], target: str, domains: list[str]) -> str:
    return target if {*sources, target} >= {*domains} else f"{'+'.join(sources)} → {target}"
