"""The geometry of the page's charts; its template draws them as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

WIDTH, HEIGHT = 340, 190
LEFT, RIGHT, TOP, BOTTOM = 46, WIDTH - 16, 8, HEIGHT - 22
MARGIN = 16  # keeps a dot at the end of its scale off the edge
_ROW_HEIGHT = 28
_MOST_TICKS = 6


class Sample(NamedTuple):
    x: Any
    y: float
    error: float | None = None
    name: str | None = None  # where x does not say what it is of

    @property
    def ends(self) -> tuple[float, float]:
        return self.y - (self.error or 0), self.y + (self.error or 0)

    @property
    def hint(self) -> str:
        spread = f" ± {self.error:.2g}" if self.error else ""
        return f"{self.name or self.x}: {self.y:.4g}{spread}"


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
    levels: dict[str, Mark]


@dataclass(frozen=True)
class Comparison:
    """A row for each name, along one scale. Error bars lie across."""

    title: str
    rows: dict[str, Mark]
    ticks: list[tuple[float, str]]
    bottom: float


def chart(
    title: str,
    x_label: str,
    series: Mapping[str, Sequence[Sample]],
    *,
    dots: bool = False,
    joined: bool = True,
    from_zero: bool = False,
    scattered: bool = False,
    levels: Sequence[Sample] = (),
) -> Chart:
    """With `dots`, x is a setting, and may be of any type; `scattered`, it is a measurement.

    Each of the `levels` is a line right across, named by its x.
    """
    samples = [sample for own in series.values() for sample in own]
    heights = [end for own in samples for end in own.ends] + [own.y for own in levels]
    to_y, y_ticks = _linear(heights + [0] * from_zero, BOTTOM, TOP)
    xs = [sample.x for sample in samples]
    if scattered:
        to_x, x_ticks = _linear(xs, LEFT + MARGIN, RIGHT - MARGIN)
    else:
        to_x, x_ticks = _of_setting(xs) if dots else _linear([0, *xs], LEFT, RIGHT)
    dots = dots or scattered or max(map(len, series.values())) < 12

    def mark(own: Sample) -> Mark:
        y = to_y(own.y)
        reach = round(y - to_y(own.ends[1]), 1) if own.error else 0
        return Mark(round(to_x(own.x), 1), round(y, 1), reach, own.hint if dots else "")

    lines = {name: sorted(map(mark, own)) for name, own in series.items()}
    across = {own.x: Mark(LEFT, round(to_y(own.y), 1), 0, own.hint) for own in levels}
    return Chart(title, x_label, lines, x_ticks, y_ticks, dots, joined and not scattered, across)


def comparison(title: str, samples: Sequence[Sample]) -> Comparison:
    """Each x is a name, which may be too long to stand under an axis."""
    place, ticks = _linear([end for own in samples for end in own.ends], MARGIN, RIGHT)
    rows = {}
    for number, own in enumerate(samples, start=1):
        x, reach = place(own.y), place(own.ends[1]) - place(own.y)
        rows[own.x] = Mark(round(x, 1), _ROW_HEIGHT * number, round(reach, 1), own.hint)
    return Comparison(title, rows, ticks, TOP + _ROW_HEIGHT * len(samples))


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
