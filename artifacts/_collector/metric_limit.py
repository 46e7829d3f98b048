"""Keeps the points of `add_metric` bounded, however long the run is."""

from __future__ import annotations

import threading
from weakref import WeakKeyDictionary

from .._export.plan import Plan
from .._process.run_log import MAX_NAMES, MAX_POINTS, SeriesByName
from .._scene.additions import MetricAddition


class _Sample:
    def __init__(self) -> None:
        self.metrics = SeriesByName()
        self.names: set[str] = set()
        # One point of a name past the limit stays, so that the bundle can say that some are gone.
        self.overflow: list[MetricAddition] = []
        self.room = MAX_POINTS


_samples: WeakKeyDictionary[Plan, _Sample] = WeakKeyDictionary()
_lock = threading.RLock()


def add_point(plan: Plan, point: MetricAddition) -> None:
    """Now and then, an outline of the whole history replaces the points that piled up."""
    with _lock:
        sample = _samples.get(plan) or _samples.setdefault(plan, _Sample())
        sample.metrics.add(point.name, point.value, point.step)
        if len(sample.names) < MAX_NAMES:
            sample.names.add(point.name)
        elif point.name not in sample.names:
            sample.overflow = [point]
        plan.additions.append(point)
        sample.room -= 1
        if not sample.room:
            kept = [MetricAddition(**vars(sampled)) for sampled in sample.metrics.points()]
            kept += sample.overflow
            count = len(plan.additions)
            others = [
                item for item in plan.additions[:count] if not isinstance(item, MetricAddition)
            ]
            plan.additions[:count] = [*others, *kept]
            sample.room = max(MAX_POINTS, len(kept))
