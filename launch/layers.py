"""Resolving settings from their layers: the protocol, then a file, then single keys."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from unstyle.core.errors import InputError, unknown
from unstyle.core.methods import find_method
from unstyle.core.methods.outline import outlined_settings
from unstyle.core.options import Options, TranslationOptions
from unstyle.launch.protocols import GENERATOR_METHOD, default_protocol, protocol_settings
from unstyle.launch.settings import OPERATIONAL, Settings

# Cached, since a sweep checks thousands of runs.
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
_MAX_DEPTH = 3
_MAX_KEYS = 1000  # YAML's aliases let a small file spell out billions


def resolve_settings(
    method: str, protocol: str, file: Path | None, overrides: Mapping[str, Any], sources: int
) -> Settings:
    given = protocol_settings(protocol, method, sources)
    given |= (read_settings(file) if file else {}) | flatten(overrides)
    of_method, of_generator = (_take(given, group) for group in ("method.", "generator."))

    def checked(own_kind: type[Options]) -> Settings:
        shared = _validate(Settings, given, others=_keys(own_kind, "method."))
        settings = replace(shared, method=_validate(own_kind, of_method, "method."))
        _check_together(method, settings)
        return settings

    if "torch" not in sys.modules and (outline := outlined_settings(method)):
        checked(outline)
    settings = checked(find_method(method).Settings)
    own = settings.method
    if not isinstance(own, TranslationOptions) or own.generator is not None:
        # A file may be an earlier run's config.yaml, which describes that run's generator.
        if unused := of_generator.keys() & flatten(overrides).keys():
            raise InputError(f"this run trains no generator for itself; remove {min(unused)}")
    elif own.uses_translations:
        return replace(settings, generator=_generator_settings(given, of_generator, sources))
    return settings


def _take(given: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key: given.pop(key) for key in list(given) if key.startswith(prefix)}


def _generator_settings(
    of_run: Mapping[str, Any], own: Mapping[str, Any], sources: int
) -> Settings:
    split = {key: value for key, value in of_run.items() if key.startswith("validation.")}
    given = {k: v for k, v in of_run.items() if k in OPERATIONAL or k in ("seed", "precision")}
    given |= {key.removeprefix("generator."): value for key, value in own.items()}
    _take(given, "validation.")  # it holds out the run's own images, whatever it is told
    given |= split
    given.pop("generator", None)  # null, in a run's config.yaml
    protocol = default_protocol(GENERATOR_METHOD)
    try:
        return resolve_settings(GENERATOR_METHOD, protocol, None, given, sources)
    except InputError as error:
        raise InputError(f"under generator.*, {error}") from None


def _check_together(method: str, settings: Settings) -> None:
    if settings.generator is not None:
        raise InputError("generator heads a group of settings; name a run with method.generator")
    if settings.select != "last" and settings.validate_every is None:
        raise InputError(
            f"select={settings.select} has only the last step to choose from; set validate_every"
        )
    if settings.lambda_miro and settings.weights == "random":
        raise InputError("MIRO keeps to pretrained features; give weights, or set lambda_miro=0")
    if method == GENERATOR_METHOD:
        if settings.image_size < 16 or settings.image_size.bit_count() != 1:
            raise InputError(
                f"a generator cannot have image_size={settings.image_size}; "
                "give a power of two, from 16"
            )
        content = settings.method.content_size
        if content > settings.image_size or content.bit_count() != 1:
            raise InputError(
                f"method.content_size cannot be {content}; give a power of two, up to image_size"
            )
        if settings.select != "last":
            raise InputError("a generator has no accuracy to select by; set select=last")
    own = settings.method
    if isinstance(own, TranslationOptions) and 0 < own.bank < own.translations:
        raise InputError(
            f"method.bank={own.bank} is too few for {own.translations} translations; raise it"
        )


def parse_assignments(assignments: Iterable[str]) -> dict[str, str | None]:
    """Read `KEY=VALUE` words. Each value stays text until its setting's type is known."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"{assignment!r} is not a setting; write KEY=VALUE, without spaces")
        values[key] = None if value.lower() in ("null", "none") else value
    return values


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Settings under dotted keys, whether they came nested or dotted."""
    flat: dict[str, Any] = {}
    for key, value in _leaves(nested, ""):
        if key in flat:
            raise InputError(f"the setting {key} is given twice; remove one")
        if len(flat) == _MAX_KEYS:
            raise InputError(f"more than {_MAX_KEYS} settings are given; see docs/settings.md")
        flat[key] = value
    return flat


def _leaves(nested: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping) and prefix.count(".") < _MAX_DEPTH:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value) if isinstance(value, Path) else value


def read_settings(path: Path) -> dict[str, Any]:
    from unstyle.launch.yaml_files import read_yaml  # which most commands need not wait for

    content = read_yaml(path)
    is_run_config = "format_version" in content
    return stated_settings(content.get("settings", content) if is_run_config else content)


def stated_settings(content: Mapping[str, Any]) -> dict[str, Any]:
    given = flatten(content)
    # A heading whose lines are all commented out reads as null.
    headings = {key for key, value in asdict(Settings()).items() if isinstance(value, dict)}
    return {key: value for key, value in given.items() if not (value is None and key in headings)}


def _keys(kind: type[Options], prefix: str) -> list[str]:
    return [prefix + key for key in flatten(asdict(kind()))]


def _validate[OptionsT: Options](
    kind: type[OptionsT],
    given: Mapping[str, Any],
    prefix: str = "",
    others: Sequence[str] = (),
) -> OptionsT:
    """`others` are more keys to suggest for an unknown one."""
    known = _keys(kind, prefix)
    nested: dict[str, Any] = {}
    for key, value in given.items():
        if key not in known:
            if not known:
                raise InputError(f"unknown setting {key!r}; this method has none of its own")
            raise unknown("setting", key, [*known, *others])
        *groups, name = key.removeprefix(prefix).split(".")
        place = nested
        for group in groups:
            place = place.setdefault(group, {})
        place[name] = value
    try:
        return _adapter(kind).validate_python(nested)
    except ValidationError as error:
        problem = error.errors()[0]
        key, value = prefix + ".".join(map(str, problem["loc"])), problem["input"]
        shown = "a list" if isinstance(value, list | dict) else repr(value)
        raise InputError(f"{key} cannot be {shown}: {problem['msg'].lower()}") from None
