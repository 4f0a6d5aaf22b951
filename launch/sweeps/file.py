"""The sweep file. docs/sweeps.md explains its keys."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import TypeAdapter, ValidationError

from unstyle.core.errors import InputError, unknown
from unstyle.core.options import Options, bounded
from unstyle.launch.layers import flatten
from unstyle.launch.names import listed
from unstyle.launch.sweeps.index import Rule
from unstyle.launch.sweeps.space import parse_space
from unstyle.launch.yaml_files import read_yaml

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Part(Options):
    # A domain may be called 2019.
    __pydantic_config__: ClassVar[Any] = Options.__pydantic_config__ | {
        "coerce_numbers_to_str": True
    }


@dataclass(frozen=True)
class Entry(_Part):
    """A row of the table."""

    method: str
    name: str | None = None
    protocol: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Column(_Part):
    target: str
    sources: list[str] | Literal["each"] | None = None


@dataclass(frozen=True)
class Halving(_Part):
    factor: int = bounded(3, ge=2, le=100)
    rungs: int = bounded(2, ge=1, le=10)


@dataclass(frozen=True)
class SweepFile(_Part):
    data: str
    methods: list[Entry]
    targets: list[Column] = field(default_factory=lambda: [Column("all")])
    seeds: list[int] = field(default_factory=lambda: [0])
    protocol: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)
    algorithm: Literal["grid", "random", "optuna"] = "grid"
    trials: int | None = bounded(None, ge=1, le=1000)
    asha: Halving | None = None
    selection: Rule = "source-validation"
    workers: int = bounded(1, ge=1)
    gpus: float = bounded(1.0, ge=0.01, le=1)
    cpus: float | None = bounded(None, ge=0.01)

    @property
    def is_adaptive(self) -> bool:
        """Such a search runs on the first seed, and only its winner on the others."""
        return self.algorithm == "optuna" or self.asha is not None


def sweep_content(file: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    return _as_in_a_file(file) if isinstance(file, Mapping) else read_yaml(Path(file))


def amended_sweep(
    content: Mapping[str, Any],
    settings: Mapping[str, Any] | None,
    targets: str | Sequence[str] | None,
    **keys: Any,
) -> SweepFile:
    """Narrowed so that its runs keep their folders. `keys` replace the file's, unless None."""
    sweep = parse_sweep({**content, **_stated(_as_in_a_file(keys))})
    if targets is not None:
        columns = [
            own for name in listed(targets) or () for own in _columns_for(name, sweep.targets)
        ]
        if not columns:
            raise InputError("the sweep's targets are empty; name one or more")
        sweep = replace(sweep, targets=columns)
    fixed, search = flatten(settings or {}), flatten(sweep.search)
    for row in sweep.methods:
        for key in sorted(fixed.keys() & (flatten(row.settings) | parse_space(row.search))):
            log.warning("The row %s keeps its own %s", row.name or row.method, key)
    for key in fixed.keys() & parse_space(search).keys():
        search = {own: values for own, values in search.items() if not own.startswith(f"{key}.")}
        search[key] = [fixed.pop(key)]  # in place of a list, or of KEY.min and KEY.max
    return replace(sweep, settings=flatten(sweep.settings) | fixed, search=search)


def _columns_for(target: str, stated: list[Column]) -> list[Column]:
    """With the sources that the file gives it."""
    if stated == [Column("pairs")]:
        return [Column(target, "each")]
    if not any(own.sources for own in stated):
        return [Column(target)]
    if not (columns := [own for own in stated if own.target == target]):
        raise unknown("target of the sweep", target, [own.target for own in stated])
    return columns


def plain(value: Any) -> Any:
    """For JSON: what a file would hold in place of an array, a range or a path."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, range) else str(value)


def _as_in_a_file(content: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(content, default=plain))


def parse_sweep(content: Mapping[str, Any]) -> SweepFile:
    given = _stated(content)
    for key in ("methods", "targets", "seeds"):
        if key in given and not isinstance(given[key], list | tuple):
            given[key] = [given[key]]
        if key in given and not given[key]:
            raise InputError(f"the sweep's {key} are empty; name one or more")
    if "methods" in given:
        given["methods"] = [_part(Entry, own, "method") for own in given["methods"]]
    if "targets" in given:
        given["targets"] = [_part(Column, own, "target") for own in given["targets"]]
    if (asha := given.pop("asha", False)) is not False:
        given["asha"] = _part(Halving, {} if asha is True else asha, "asha")
    sweep = _part(SweepFile, given, "data")

    if len(set(sweep.seeds)) < len(sweep.seeds):
        raise InputError("a seed is given twice; remove one")
    if (sweep.algorithm == "grid") != (sweep.trials is None):
        raise InputError("trials goes with algorithm: random or optuna; give both or neither")
    if sweep.gpus < 1 < sweep.workers:
        raise InputError("the workers of a trial cannot share a GPU; remove gpus or workers")
    return sweep


def _stated(content: Mapping[str, Any]) -> dict[str, Any]:
    """A heading whose lines are all commented out reads as null."""
    return {key: value for key, value in content.items() if value is not None}


def _part[T: _Part](kind: type[T], given: Any, short_form: str) -> T:
    """`given` is a mapping, or only the value of the key `short_form`."""
    given = _stated(given if isinstance(given, Mapping) else {short_form: given})
    known = [own.name for own in fields(kind)]
    for key in given.keys() - set(known):
        raise unknown("sweep key", str(key), known)
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValidationError as error:
        problem = error.errors()[0]
        key = problem["loc"][0]
        if problem["type"] == "missing":
            raise InputError(f"the sweep lacks the key {key}; see docs/sweeps.md") from None
        raise InputError(f"the sweep's {key} will not do; {problem['msg'].lower()}") from None
