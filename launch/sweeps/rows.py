"""A sweep's rows and columns, with the settings that belong to each."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import permutations
from typing import Any

from unstyle.core.errors import InputError, unknown
from unstyle.core.methods import find_method
from unstyle.core.options import TranslationOptions
from unstyle.launch.layers import flatten, resolve_settings, stated_settings
from unstyle.launch.protocols import default_protocol
from unstyle.launch.request import choose_sources, labelled_domains
from unstyle.launch.sweeps.file import Column, Entry, SweepFile
from unstyle.launch.sweeps.index import column_title
from unstyle.launch.sweeps.space import Space, parse_space, typed
from unstyle.shards.dataset import ShardSet


@dataclass(frozen=True)
class Row:
    name: str
    method: str
    protocol: str
    settings: dict[str, Any]
    space: Space


def rows_of(sweep: SweepFile) -> list[Row]:
    settings, space = _set_and_searched(sweep)
    for key in settings | space:
        if not any(_applies(key, entry.method) for entry in sweep.methods):
            known = {own for entry in sweep.methods for own in _own_keys(entry.method)}
            raise unknown("setting", key, sorted(known)) if known else _nobodys(key)
    rows = [_row(sweep, entry, settings, space) for entry in sweep.methods]
    if len({row.name for row in rows}) < len(rows):
        raise InputError("two of the sweep's methods have one name; give each a name of its own")
    return rows


def columns_of(sweep: SweepFile, shards: ShardSet) -> dict[str, tuple[list[str], str]]:
    """The sources and the target of each, by its title."""
    domains, columns = labelled_domains(shards), sweep.targets
    if columns == [Column("all")] and "all" not in domains:
        columns = [Column(name) for name in domains]
    elif columns == [Column("pairs")] and "pairs" not in domains:
        columns = [Column(target, [source]) for source, target in permutations(domains, 2)]
    titled = {}
    for column, sources in _with_sources(columns, shards):
        if column.target in shards.manifest.domains.keys() - domains:
            raise InputError(f"{column.target!r} has no labels to compare runs by; use train")
        if sweep.selection == "leave-one-source-out" and column.target not in domains:
            raise InputError(
                "a source left out would be scored on its test share; remove selection"
            )
        if sweep.selection == "leave-one-source-out" and len(sources) < 2:
            raise InputError("one source cannot be left out of one; choose another selection")
        titled[column_title(sources, column.target, domains)] = sources, column.target
    return titled


def _with_sources(columns: list[Column], shards: ShardSet) -> Iterator[tuple[Column, list[str]]]:
    for column in columns:
        if isinstance(column.sources, str):
            yield from ((column, [own]) for own in choose_sources(shards, None, column.target))
        else:
            yield column, choose_sources(shards, column.sources, column.target)


def _row(sweep: SweepFile, entry: Entry, shared: Mapping[str, Any], shared_space: Space) -> Row:
    method = entry.method
    if find_method(method).makes != "classifier":
        raise InputError(
            f"{method} has no accuracy to compare; sweep dir, with keys such as "
            "generator.method.lambda_class"
        )
    own, own_space = _set_and_searched(entry)

    def inherited[T](given: Mapping[str, T]) -> dict[str, T]:
        return {k: v for k, v in given.items() if _applies(k, method) and k not in own | own_space}

    settings, space = inherited(shared) | own, inherited(shared_space) | own_space
    if "seed" in settings | space:
        raise InputError("a sweep sets seed itself; list them under seeds")
    if shared_only := {"device", "timeout"} & (own | space).keys():
        raise InputError(f"all of a sweep's runs have one {min(shared_only)}; move it to settings")
    if sweep.selection == "oracle":
        settings["select"] = "last"  # it may look at the target once a run, as in DomainBed
    protocol = entry.protocol or sweep.protocol or default_protocol(method)
    some_point = {k: v[0] if isinstance(v, list) else v.low for k, v in space.items()}

    def read_back(key: str, value: Any) -> Any:
        given = settings | some_point | {key: value}
        return flatten(asdict(resolve_settings(method, protocol, None, given, 1))).get(key, value)

    return Row(entry.name or method, method, protocol, settings, typed(space, read_back))


def _set_and_searched(part: SweepFile | Entry) -> tuple[dict[str, Any], Space]:
    settings, space = stated_settings(part.settings), parse_space(part.search)
    if both := settings.keys() & space.keys():
        raise InputError(f"{min(both)} is both set and searched; remove one")
    return settings, space


def _applies(key: str, method: str) -> bool:
    if key.startswith("generator."):
        return issubclass(find_method(method).Settings, TranslationOptions)
    return not key.startswith("method.") or key in _own_keys(method)


def _own_keys(method: str) -> list[str]:
    return [f"method.{key}" for key in flatten(asdict(find_method(method).Settings()))]


def _nobodys(key: str) -> InputError:
    return InputError(f"none of the sweep's methods has the setting {key}; remove it")
