"""How one optimizer and its scheduler have been stepped."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any
from weakref import ref

from ...._host.sites import Site
from ...._values.text import code, number
from .plans import Plan
from .rates import Course

_START_OF_WARM_UP = 0.2


@dataclass
class Track:
    """One optimizer, since its latest scheduler was made. It outlives both."""

    course: Course = field(default_factory=Course)
    scheduler: ref[Any] | None = None
    plan: Plan | None = None
    built_at: Site | None = None
    stepped_at: Site | None = None
    is_stepped_by_user: bool = False
    steps: int = 0
    steps_since_update: int = 0
    # In the scheduler's own count, which a script may set to fractions of an epoch.
    position: float = 0
    # As of its first update.
    first_epoch: int = 0
    is_judged: bool = False

    @property
    def origin(self) -> Site | None:
        return self.stepped_at if self.is_stepped_by_user else self.built_at

    @property
    def is_in_warm_up(self) -> bool:
        full_rate = 0.0 if self.plan is None else self.plan.full_rate
        return not self.course.decreases and self.course.peak <= _START_OF_WARM_UP * full_rate > 0

    @property
    def is_planned_in_updates(self) -> bool:
        """Whether the schedule is as long as the run has been."""
        length, updates = self.plan and self.plan.length, self.course.updates
        return bool(length and 0.9 * updates <= length <= 1.1 * updates)

    def pace(self) -> str:
        each = self.steps / self.course.updates
        if 0.8 < each < 1.2:
            return "at every batch, not once per epoch"
        return f"about {number(round(each, 1 if each < 1.5 else 0))} times per optimizer step"

    def __str__(self) -> str:
        return f"The scheduler {code(self.plan)}"
