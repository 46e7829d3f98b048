"""What `artifacts.experiment` has logged in this process, kept in bounded memory for the bundle."""

import threading
from collections import deque
from pathlib import Path
from typing import Any

from .._records.metrics import Metric, Target
from .._values.outline import Outline

MAX_POINTS = 1_000
MAX_NAMES = 200
_MAX_TARGETS = 200
_MAX_FILES = 8
_MAX_LINES = 1_000


def _values(points: list[Metric]) -> list[list[float | None]]:
    return [[point.value for point in points]]


class SeriesByName:
    """Each metric's whole history, thinned to the extremes of each stretch."""

    def __init__(self) -> None:
        self._series: dict[str, Outline[Metric]] = {}
        # Re-entrant, because an export can start from a signal handler in the middle of `add`.
        self._lock = threading.RLock()
        self.has_dropped_names = False

    def add(self, name: str, value: float, step: Any) -> None:
        with self._lock:
            if name not in self._series:
                if len(self._series) >= MAX_NAMES:
                    self.has_dropped_names = True
                    return
                self._series[name] = Outline(_values, MAX_POINTS // 2)
            self._series[name].add(Metric(name, value, step))

    def points(self) -> list[Metric]:
        with self._lock:
            return [point for series in self._series.values() for point in series.items()]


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
