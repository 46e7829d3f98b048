"""Line plots, laid out for figures.html to draw."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from .._records.metrics import Metrics
from .._values.outline import Outline
from . import wording

WIDTH, HEIGHT = 440, 210
RIGHT, TOP, BOTTOM = 424, 34, 178
# Values that have no place on the scale are drawn in a lane above it.
LANE = 20
MAX_METRIC_PLOTS = 24
_STRETCHES = 512
_MAX_DOTS = 60
_CROSS_WIDTH = 8
# Of the widest digits among the page's fonts.
_CHARACTER_WIDTH = 7
_LEAST_LEFT = 54
# Keeps the difference of any two values finite.
_LARGEST = 1e300

Point = tuple[float, float]
# A step to point out, and what to call it.
Marker = tuple[int, str]


@dataclass
class Plot:
    title: str
    last: str
    x_label: str
    # Where the axes meet. The labels of the values need the room before it.
    left: int = _LEAST_LEFT
    log: bool = False
    path: str = ""
    dots: list[tuple[float, float, str]] = field(default_factory=list)
    non_finite: list[tuple[float, str]] = field(default_factory=list)
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    marker: tuple[float, str] | None = None


def metric_series(metrics: Metrics | None) -> dict[str, list[tuple[Any, Any]]]:
    """Each metric's (step, value) pairs, in the order in which they were logged."""
    series: dict[str, list[tuple[Any, Any]]] = {}
    for metric in metrics.metrics if metrics else ():
        series.setdefault(metric.name, []).append((metric.step, metric.value))
    return series


def metric_plots(series: dict[str, list[tuple[Any, Any]]]) -> list[Plot]:
    plots = []
    for name, logged in series.items():
        points = [(step, value) for step, value in logged if _is_number(value)]
        if len(points) < 2:
            continue
        if all(_is_number(step) and abs(step) < 1e18 for step, _ in points):
            plots.append(plot(name, sorted(points, key=lambda point: point[0])))
        else:
            plots.append(plot(name, enumerate(value for _, value in points), x_label="kept entry"))
        if len(plots) == MAX_METRIC_PLOTS:
            break
    return plots


def plot(
    title: str, data: Iterable[Point], *, marker: Marker | None = None, x_label: str = "step"
) -> Plot:
    points = [(x, float(y)) for x, y in data]
    last_x, last_y = points[-1]
    result = Plot(title, wording.number(last_y, 4), x_label)
    finite = [y for _, y in points if math.isfinite(y)]
    place_y = _fit_y_axis(result, finite) if finite else float
    result.left = max(_LEAST_LEFT, 8 + _widest(text for _, text in result.y_ticks))
    place_x = _fit_x_axis(result, [x for x, _ in points] + ([marker[0]] if marker else []))
    if marker is not None:
        result.marker = (place_x(marker[0]), f"{marker[1]}: {marker[0]}")
        if last_x < marker[0]:
            result.last += f" at {x_label} {wording.number(last_x, 6)}"

    def label(x: float, y: float) -> str:
        return f"{x_label} {wording.number(x, 6)}: {wording.number(y, 5)}"

    lane = result.non_finite
    for x, y in points:
        if not math.isfinite(y) and (not lane or place_x(x) - lane[-1][0] >= _CROSS_WIDTH):
            lane.append((place_x(x), label(x, y)))
    for is_finite, group in groupby(_thin(points), lambda point: math.isfinite(point[1])):
        if is_finite:
            line = [f"{place_x(x)} {place_y(y)}" for x, y in group]
            # Repeating the first point makes a lone one visible.
            result.path += f"M{line[0]}L{' '.join(line)}"
    if len(finite) <= _MAX_DOTS:
        result.dots = [(place_x(x), place_y(y), label(x, y)) for x, y in points if math.isfinite(y)]
    return result


def _widest(labels: Iterable[str]) -> int:
    return _CHARACTER_WIDTH * max(map(len, labels), default=0)


def _fit_x_axis(result: Plot, values: list[float]) -> Callable[[float], float]:
    low, high = min(values), max(values)
    label_width = _widest(str(int(end)) for end in (low, high))
    start = max(result.left + 8, label_width / 2)
    end = min(RIGHT - 8, WIDTH - label_width / 2)
    place = _scale(low, high, start, end)
    # Ticks may stand a fifth closer than is asked for.
    most = max(1, min(5, int(0.8 * (end - start) / (label_width + 6))))
    whole = (tick for tick in _round_ticks(low, high, most) if tick == int(tick))
    result.x_ticks = [(place(tick), str(int(tick))) for tick in whole]
    return place


def _fit_y_axis(result: Plot, values: list[float]) -> Callable[[float], float]:
    low, high = (max(-_LARGEST, min(value, _LARGEST)) for value in (min(values), max(values)))
    result.log = low > 0 and high > 100 * low
    if result.log:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        place_power = _scale(first, last, BOTTOM, TOP)
        powers = range(first, last + 1, math.ceil((last - first) / 5))
        result.y_ticks = [(place_power(n), wording.number(10.0**n)) for n in powers]
        return lambda value: place_power(math.log10(value))
    place = _scale(low, high, BOTTOM - 6, TOP)
    ticks = list(_round_ticks(low, high, 5))
    # Each label has the digits to be its tick's value, and not only to differ from the next.
    error = (high - low) / 1000 if len(ticks) > 1 else abs(low) * 1e-6
    for digits in range(3, 18):
        result.y_ticks = [(place(tick), wording.number(float(tick), digits)) for tick in ticks]
        shown = (float(text) for _, text in result.y_ticks)
        if all(abs(value - tick) <= error for value, tick in zip(shown, ticks, strict=True)):
            break
    return place


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    def place(value: float) -> float:
        share = (min(max(value, low), high) - low) / (high - low) if high > low else 0.5
        return round(start + share * (end - start), 1)

    return place


def _round_ticks(low: float, high: float, most: int) -> Iterator[float]:
    rough = (high - low) / most
    if rough <= max(abs(low) * 1e-12, 1e-300):
        yield low
        return
    unit = 10.0 ** math.floor(math.log10(rough))
    gap = next((unit * n for n in (1, 2, 5) if unit * n >= rough * 0.8), unit * 10)
    yield from (n * gap for n in range(math.ceil(low / gap), math.floor(high / gap) + 1))


def _thin(points: list[Point]) -> list[Point]:
    outline: Outline[Point] = Outline(lambda some: [[y for _, y in some]], _STRETCHES)
    for point in points:
        outline.add(point)
    return outline.items()


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < _LARGEST)
