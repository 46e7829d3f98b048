"""The course of one optimizer's learning rate, in a few numbers."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor
from torch.optim import Optimizer


class Level(NamedTuple):
    """Too long at or below a share of the peak: a multiple of the updates that came before."""

    share: float
    multiple: float
    least_updates: int


# A cosine, linear or cubic decay to zero spends at most 22% of a run below a hundredth.
_LEVELS = (
    Level(0.1, 8, 50),
    Level(1e-2, 1.25, 20),
    Level(1e-3, 0.75, 20),
    Level(1e-5, 0.25, 10),
)
_ROUNDING = 1.001


class Fall(NamedTuple):
    """The moment at which the rate reached a level."""

    level: Level
    update: int
    rate: float
    scheduler_steps: int
    decreases: int

    @property
    def is_deepest(self) -> bool:
        return self.level is _LEVELS[-1]


class Course:
    def __init__(self, earlier_steps: int = 0) -> None:
        self.updates = 0
        self.rate = self.peak = 0.0
        self.peak_update = 0
        self.changes = 0
        # Since the peak.
        self.decreases = 0
        self._earlier_steps = earlier_steps
        self._last_change = 0
        self._falls: list[Fall] = []

    def add(self, rate: float, scheduler_steps: int) -> None:
        if rate != self.rate:
            self._change(rate, scheduler_steps)
        if rate == self.peak:
            self.peak_update = self.updates
        self.updates += 1

    def _change(self, rate: float, scheduler_steps: int) -> None:
        self.changes += self.updates > 0
        self.decreases += rate < self.rate
        self.rate, self._last_change = rate, self.updates
        if rate >= self.peak:
            self.peak, self.decreases = rate, 0
        reached = sum(rate <= level.share * self.peak * _ROUNDING for level in _LEVELS)
        del self._falls[reached:]
        for level in _LEVELS[len(self._falls) : reached]:
            self._falls.append(Fall(level, self.updates, rate, scheduler_steps, self.decreases))

    def collapse(self) -> Fall | None:
        """The deepest level that the rate has been at for too long."""
        for fall in reversed(self._falls):
            before, level = fall.update + self._earlier_steps, fall.level
            is_long = self.updates - fall.update >= max(
                level.least_updates, level.multiple * before
            )
            if is_long and not self._is_power_law(fall):
                return fall
        return None

    def _is_power_law(self, fall: Fall) -> bool:
        """1/t and 1/sqrt(t) are meant to spend most of a run far below their start."""
        is_moving = self._last_change == self.updates - 1
        return is_moving and self.rate > fall.rate * (fall.update / self.updates) ** 1.5 > 0


def highest_rate(optimizer: Optimizer) -> float | None:
    """A group may be held at zero to freeze it. None if reading it would wait for a device."""
    highest = 0.0
    for group in optimizer.param_groups:
        rate = group.get("lr")
        if not isinstance(rate, (int, float)) and not (isinstance(rate, Tensor) and rate.is_cpu):
            return None
        highest = max(highest, float(rate))
    return highest
