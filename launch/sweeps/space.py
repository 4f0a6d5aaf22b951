"""The settings that a sweep searches, and the points that it draws from them."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from unstyle.core.errors import InputError
from unstyle.launch.layers import flatten
from unstyle.launch.sweeps.index import Point

MOST_POINTS = 1000
_DRAWS_FOR_A_NEW_POINT = 200
_GUIDED_DRAWS = 5  # among few choices, all of Optuna's guesses may have been tried


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool


Space = dict[str, list[Any] | Range]


def parse_space(search: Mapping[str, Any]) -> Space:
    space: Space = {}
    ends: dict[str, dict[str, Any]] = {}
    for key, value in flatten(search).items():
        setting, _, part = key.rpartition(".")
        if part in ("min", "max", "log"):
            ends.setdefault(setting, {})[part] = value
        elif not (values := list(value) if isinstance(value, list | tuple) else [value]):
            raise InputError(f"the search gives {key} no values; give one or more")
        else:
            space[key] = values
    for setting, own in ends.items():
        low, high, log = own.get("min"), own.get("max"), own.get("log", False)
        if not (isinstance(low, int | float) and isinstance(high, int | float) and low < high):
            raise InputError(f"the range of {setting} is none; give numbers min and max, in order")
        if not isinstance(log, bool) or (log and low <= 0):
            raise InputError(f"log cannot be {log} for {setting}; give true, with min above 0")
        space[setting] = Range(low, high, log)
    return space


def typed(space: Space, read_back: Callable[[str, Any], Any]) -> Space:
    """Each value as its setting holds it, so that 1, 1.0 and "1" are one point."""
    return {
        key: Range(read_back(key, own.low), read_back(key, own.high), own.log)
        if isinstance(own, Range)
        else list(dict.fromkeys(read_back(key, value) for value in own))
        for key, own in space.items()
    }


def grid(space: Space) -> list[Point]:
    choices = []
    for key, own in space.items():
        if isinstance(own, Range):
            raise InputError(
                f"a grid cannot search a range of {key}; list values, or set algorithm"
            )
        choices.append(own)
    if math.prod(map(len, choices)) > MOST_POINTS:
        raise InputError(f"the grid has over {MOST_POINTS} points; shrink it, or set algorithm")
    return [dict(zip(space, values, strict=True)) for values in product(*choices)]


def contains(space: Space, point: Point) -> bool:
    return point.keys() == space.keys() and all(
        own.low <= point[key] <= own.high if isinstance(own, Range) else point[key] in own
        for key, own in space.items()
    )


def draw(
    space: Space, tried: Sequence[Point], scores: Sequence[tuple[Point, float]] = ()
) -> Point | None:
    """A point not yet `tried`: random, or Optuna's guess from `scores`. None if none turns up.

    It depends on nothing else, so a repeated sweep needs no state of Optuna's.
    """
    import optuna
    from optuna.samplers import RandomSampler, TPESampler

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {key: _distribution(own) for key, own in space.items()}
    for attempt in range(_DRAWS_FOR_A_NEW_POINT):
        seed = len(tried) * _DRAWS_FOR_A_NEW_POINT + attempt
        guided = scores and attempt < _GUIDED_DRAWS
        with warnings.catch_warnings(action="ignore"):
            sampler = TPESampler(n_startup_trials=0, seed=seed) if guided else RandomSampler(seed)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials(
                optuna.trial.create_trial(params=point, distributions=distributions, value=score)
                for point, score in (scores if guided else ())
            )
            point = study.ask(distributions).params
        point = {key: _rounded(point[key], own) for key, own in space.items()}
        if point not in tried:
            return point
    return None


def _distribution(own: list[Any] | Range) -> Any:
    from optuna import distributions

    if not isinstance(own, Range):
        return distributions.CategoricalDistribution(own)
    if isinstance(own.low, int):
        return distributions.IntDistribution(own.low, int(own.high), own.log)
    return distributions.FloatDistribution(own.low, own.high, own.log)


def _rounded(value: Any, own: list[Any] | Range) -> Any:
    """Three digits, which read well in a folder's name and in a table."""
    if isinstance(own, Range) and isinstance(value, float):
        return min(max(float(f"{value:.3g}"), own.low), own.high)
    return value
