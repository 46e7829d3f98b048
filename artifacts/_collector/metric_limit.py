"""Keeps the points of `add_metric` bounded, however long the run is."""

from __future__ import annotations

import threading
from typing import Any
from weakref import WeakKeyDictionary

from .._export.plan import Addition, Plan
from .._process.run_log import MAX_NAMES, MAX_POINTS, Metrics


class _Sample:
    def __init__(self) -> None:
        self.metrics = Metrics()
        self.names: set[str] = set()
        # One point of a name past the limit stays, so that the bundle can say that some are gone.
        self.overflow: list[dict[str, Any]] = []
        self.room = MAX_POINTS


_samples: WeakKeyDictionary[Plan, _Sample] = WeakKeyDictionary()
_lock = threading.RLock()


def add_point(plan: Plan, point: dict[str, Any]) -> None:
    """Now and then, an even sample of the whole history replaces the points that piled up."""
    with _lock:
        sample = _samples.get(plan) or _samples.setdefault(plan, _Sample())
        sample.metrics.add(**point)
        if len(sample.names) < MAX_NAMES:
            sample.names.add(point["name"])
        elif point["name"] not in sample.names:
            sample.overflow = [point]
        plan.additions.append(Addition("metric", point))
        sample.room -= 1
        if not sample.room:
            kept = [*sample.metrics.points(), *sample.overflow]
            count = len(plan.additions)
            others = [each for each in plan.additions[:count] if each.kind != "metric"]
            plan.additions[:count] = [*others, *(Addition("metric", each) for each in kept)]
            sample.room = max(MAX_POINTS, len(kept))
