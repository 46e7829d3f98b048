"""Line plots, laid out for figures.html to draw."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from .._records.metrics import Metrics
from .._records.steps import Steps
from . import wording

WIDTH, HEIGHT = 440, 210
LEFT, RIGHT, TOP, BOTTOM = 54, 424, 34, 178
# Values that have no place on the scale are drawn in a lane above it.
LANE = 20
MAX_METRIC_PLOTS = 24
_MAX_BUCKETS = 300
_MAX_DOTS = 60
_CROSS_WIDTH = 8
# Keeps the difference of any two values finite.
_LARGEST = 1e300

Point = tuple[float, float]


@dataclass
class Plot:
    title: str
    last: str
    x_label: str
    log: bool = False
    path: str = ""
    dots: list[tuple[float, float, str]] = field(default_factory=list)
    non_finite: list[tuple[float, str]] = field(default_factory=list)
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    marker: tuple[float, str] | None = None


def step_plots(steps: Steps | None) -> list[Plot]:
    if steps is None:
        return []
    last = steps.history[-1].step if steps.history else -1
    rows = [*steps.history, *(row for row in steps.recent if row.step > last)]
    rates = [(row.step, row.lr) for row in steps.recent]
    series = {
        "Loss": [(row.step, row.loss) for row in rows],
        "Gradient norm": [(row.step, row.grad_norm) for row in rows],
        "Learning rate": rates if len({rate for _, rate in rates} - {None}) > 1 else [],
    }
    bad = steps.first_bad.step if steps.first_bad else None
    plots = []
    for name, readings in series.items():
        data = [(step, value) for step, value in readings if value is not None]
        if len(data) > 1 and data[0][0] == data[-1][0]:
            # Without an optimizer, the step count stands still.
            plots.append(plot(name, enumerate(value for _, value in data), x_label="pass"))
        elif data:
            plots.append(plot(name, data, bad=bad))
    samples = [sample for sample in steps.memory if sample.rss is not None]
    by_step = len({sample.step for sample in samples}) > 1
    memory = [
        ((sample.step or 0) if by_step else index, (sample.rss or 0) / 1e6)
        for index, sample in enumerate(samples)
    ]
    if memory:
        plots.append(plot("Memory (RSS, MB)", memory, x_label="step" if by_step else "sample"))
    return plots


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
            plots.append(plot(name, [(n, v) for n, (_, v) in enumerate(points)], x_label="entry"))
        if len(plots) == MAX_METRIC_PLOTS:
            break
    return plots


def plot(
    title: str, data: Iterable[Point], *, bad: int | None = None, x_label: str = "step"
) -> Plot:
    points = [(x, float(y)) for x, y in data]
    result = Plot(title, wording.number(points[-1][1], 4), x_label)
    xs = [x for x, _ in points] + ([] if bad is None else [bad])
    place_x = _scale(min(xs), max(xs), LEFT + 8, RIGHT - 8)
    whole = (tick for tick in _round_ticks(min(xs), max(xs), 5) if tick == int(tick))
    result.x_ticks = [(place_x(tick), wording.number(int(tick))) for tick in whole]
    if bad is not None:
        result.marker = (place_x(bad), f"first bad step: {bad}")

    def label(x: float, y: float) -> str:
        return f"{x_label} {wording.number(x, 6)}: {wording.number(y, 5)}"

    lane = result.non_finite
    for x, y in points:
        if not math.isfinite(y) and (not lane or place_x(x) - lane[-1][0] >= _CROSS_WIDTH):
            lane.append((place_x(x), label(x, y)))

    finite = [y for _, y in points if math.isfinite(y)]
    if finite:
        place_y = _fit_y_axis(result, finite)
        for is_finite, group in groupby(_thin(points), lambda point: math.isfinite(point[1])):
            if is_finite:
                line = [f"{place_x(x)} {place_y(y)}" for x, y in group]
                # Repeating the first point makes a lone one visible.
                result.path += f"M{line[0]}L{' '.join(line)}"
        if len(finite) <= _MAX_DOTS:
            shown = ((x, y) for x, y in points if math.isfinite(y))
            result.dots = [(place_x(x), place_y(y), label(x, y)) for x, y in shown]
    return result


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
    for digits in range(3, 10):
        labels = [wording.number(tick, digits) for tick in ticks]
        if len(set(labels)) == len(labels):
            break
    result.y_ticks = [(place(tick), text) for tick, text in zip(ticks, labels, strict=True)]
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
    """Each stretch's extremes and first gap, so that no spike is lost."""
    if len(points) <= 2 * _MAX_BUCKETS:
        return points
    size = math.ceil(len(points) / _MAX_BUCKETS)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), size):
        stretch = range(start, min(start + size, len(points)))
        finite = sorted((points[n][1], n) for n in stretch if math.isfinite(points[n][1]))
        kept.update(n for _, n in finite[:1] + finite[-1:])
        kept.update([n for n in stretch if not math.isfinite(points[n][1])][:1])
    return [points[n] for n in sorted(kept)]


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < _LARGEST)
