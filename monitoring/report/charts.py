"""The geometry of the page's charts; its template draws them as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

WIDTH, HEIGHT = 340, 190
LEFT, RIGHT, TOP, BOTTOM = 46, WIDTH - 16, 8, HEIGHT - 22
_MOST_TICKS = 6


class Sample(NamedTuple):
    x: Any
    y: float
    error: float | None = None


class Mark(NamedTuple):
    x: float
    y: float
    reach: float  # of its error bar, each way
    hint: str


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: dict[str, list[Mark]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    dots: bool
    joined: bool


def chart(
    title: str,
    x_label: str,
    series: Mapping[str, Sequence[Sample]],
    *,
    dots: bool = False,
    joined: bool = True,
    from_zero: bool = False,
) -> Chart:
    """With `dots`, x is a setting, and may be of any type."""
    samples = [sample for own in series.values() for sample in own]
    heights = [s.y + sign * (s.error or 0) for s in samples for sign in (-1, 1)]
    to_y, y_ticks = _linear(heights + [0] * from_zero, BOTTOM, TOP)
    xs = [sample.x for sample in samples]
    to_x, x_ticks = _of_setting(xs) if dots else _linear([0, *xs], LEFT, RIGHT)

    def mark(own: Sample) -> Mark:
        reach = to_y(own.y) - to_y(own.y + (own.error or 0))
        hint = f"{own.x}: {own.y:.4g}" + (f" ± {own.error:.2g}" if own.error else "")
        return Mark(round(to_x(own.x), 1), round(to_y(own.y), 1), round(reach, 1), hint)

    lines = {name: sorted(map(mark, own)) for name, own in series.items()}
    dots = dots or max(map(len, lines.values())) < 12
    return Chart(title, x_label, lines, x_ticks, y_ticks, dots, joined)


Axis = tuple[Callable[[Any], float], list[tuple[float, str]]]


def _linear(values: Sequence[float], start: float, end: float) -> Axis:
    low, high = min(values), max(values)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    power = 10 ** math.floor(math.log10((high - low) / (_MOST_TICKS - 1)))
    step = next(n * power for n in (1, 2, 5, 10) if (high - low) / (n * power) <= _MOST_TICKS - 1)
    first, last = math.floor(low / step), math.ceil(high / step)

    def place(value: float) -> float:
        return start + (end - start) * (value / step - first) / (last - first)

    return place, [(place(n * step), f"{n * step:,.6g}") for n in range(first, last + 1)]


def _of_setting(values: Sequence[Any]) -> Axis:
    """A few values stand evenly apart, which suits a λ of 0 beside 0.01, 0.1 and 1."""
    distinct = list(dict.fromkeys(values))
    if all(type(value) in (int, float) for value in distinct):
        distinct.sort()
        if len(distinct) > _MOST_TICKS + 2:
            if not 0 < 30 * distinct[0] < distinct[-1]:
                return _linear(distinct, LEFT, RIGHT)
            place, ticks = _linear(list(map(math.log10, distinct)), LEFT, RIGHT)
            labelled = [(x, f"{10 ** float(text):.2g}") for x, text in ticks]
            return lambda value: place(math.log10(value)), labelled
    gap = (RIGHT - LEFT) / len(distinct)
    places = {value: LEFT + gap * (number + 0.5) for number, value in enumerate(distinct)}
    return places.__getitem__, [(x, str(value)[-14:]) for value, x in places.items()]
