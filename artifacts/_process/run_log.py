"""What `artifacts.experiment` has logged in this process, kept in bounded memory for the bundle."""

import math
import threading
from collections import deque
from pathlib import Path
from typing import Any

from .._records.metrics import Metric, Target

MAX_POINTS = 1_000
MAX_NAMES = 200
_MAX_TARGETS = 200
_MAX_FILES = 8
_MAX_LINES = 1_000


class Series:
    """An even sample of a metric's whole history, its last point, and its first non-finite one."""

    def __init__(self) -> None:
        self._sample: list[tuple[int, Metric]] = []
        self._landmarks: dict[str, tuple[int, Metric]] = {}
        self._stride = 1
        self._count = 0

    def add(self, point: Metric) -> None:
        entry = (self._count, point)
        self._landmarks["last"] = entry
        if isinstance(point.value, float) and not math.isfinite(point.value):
            self._landmarks.setdefault("first non-finite", entry)
        if self._count % self._stride == 0:
            self._sample.append(entry)
        if len(self._sample) > MAX_POINTS:
            self._sample = self._sample[::2]
            self._stride *= 2
        self._count += 1

    def points(self) -> list[Metric]:
        by_position = dict([*self._sample, *self._landmarks.values()])
        return [by_position[position] for position in sorted(by_position)]


class SeriesByName:
    def __init__(self) -> None:
        self._series: dict[str, Series] = {}
        # Re-entrant, because an export can start from a signal handler in the middle of `add`.
        self._lock = threading.RLock()
        self.has_dropped_names = False

    def add(self, name: str, value: Any, step: Any) -> None:
        with self._lock:
            if name not in self._series:
                if len(self._series) >= MAX_NAMES:
                    self.has_dropped_names = True
                    return
                self._series[name] = Series()
            self._series[name].add(Metric(name, value, step))

    def points(self) -> list[Metric]:
        with self._lock:
            return [point for series in self._series.values() for point in series.points()]


class RunLog:
    def __init__(self) -> None:
        self.metrics = SeriesByName()
        self.targets: deque[Target] = deque(maxlen=_MAX_TARGETS)
        self.files: deque[Path] = deque(maxlen=_MAX_FILES)
        # Stands in for a log file when there is none.
        self.lines: deque[str] = deque(maxlen=_MAX_LINES)

    def add_file(self, path: Path) -> None:
        if path not in self.files:
            self.files.append(path)


current = RunLog()
