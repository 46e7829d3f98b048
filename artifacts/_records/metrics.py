"""data/metrics.json"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .fields import SectionRecord


@dataclass
class Metric:
    name: str = ""
    value: Any = None
    step: Any = None


@dataclass
class Target:
    name: str = ""
    value: Any = None
    at_least: float | None = None
    at_most: float | None = None
    passed: bool = False


@dataclass
class Metrics(SectionRecord):
    section = "metrics"

    metrics: list[Metric] = field(default_factory=list)
    # Whether there were more names than are kept.
    names_dropped: bool = False
    targets: list[Target] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    context: dict[str, Any] = field(default_factory=dict)
