"""Spares short steps the readings that only feed a plot.

Every step's loss and gradients are still checked. But most short ones get only a glance, which
proves them finite: their rows have no gradient norm or rate, and are written later, together.
"""

import math
from collections import deque
from collections.abc import Iterator
from time import monotonic

from torch import Tensor

from .history import InputLayout, Row

# Most faults show early, so a model's first steps are read in full.
ROWS_BEFORE_THINNING = 64
# A prime period, so that the full rows do not all fall on one of several alternating passes.
MAX_GLANCES = 16
SECONDS_BETWEEN_ROWS = 0.25
# A loss this many times the recent ones may be the start of a divergence.
_JUMP = 4


class Thinning:
    def __init__(self) -> None:
        self.glances_left = 0
        self._glanced: deque[tuple[int, float, list[InputLayout], float]] = deque()
        self._full_rows_left = ROWS_BEFORE_THINNING
        self._largest = self._limit = 0.0
        # Of the latest backward, and the shortest time between two since the last full row.
        self._time, self._step_seconds = -math.inf, math.inf

    def glance(
        self, step: int, loss: Tensor, gradients: list[Tensor], inputs: list[InputLayout]
    ) -> bool:
        """Whether the step is healthy and unremarkable. If so, its row is noted for later."""
        value = loss.item()
        if not abs(value) <= self._limit or set(map(type, gradients)) != {Tensor}:
            return False
        try:
            # A sum is the quickest pass over a tensor, and is finite only if every value is.
            if not math.isfinite(sum(map(Tensor.item, map(Tensor.sum, gradients)))):
                return False
        except (RuntimeError, TypeError):
            return False
        self.glances_left -= 1
        self._glanced.append((step, value, inputs, monotonic()))
        return True

    def take_rows(self) -> Iterator[Row]:
        while True:
            try:
                step, loss, inputs, time = self._glanced.popleft()
            except IndexError:
                return
            self._note_time(time)
            self._largest = max(self._largest, abs(loss))
            yield {"step": step, "lr": None, "inputs": inputs, "loss": loss, "grad_norm": None}

    def note_full_row(self, loss: float, gradients: list[Tensor]) -> None:
        """Decide how many of the next steps a glance will do for."""
        self._note_time(monotonic())
        size, step_seconds = abs(loss), self._step_seconds
        has_jumped = not size <= self._limit
        self._limit = _JUMP * max(self._largest, size)
        self._largest, self._step_seconds = self._largest / 2, math.inf
        self._full_rows_left -= 1
        self.glances_left = 0
        if self._full_rows_left <= 0 and not has_jumped and _are_on_the_cpu(gradients):
            fitting = SECONDS_BETWEEN_ROWS / max(step_seconds, 1e-6)
            self.glances_left = max(min(MAX_GLANCES, int(fitting) - 1), 0)

    def _note_time(self, time: float) -> None:
        self._time, self._step_seconds = time, min(self._step_seconds, time - self._time)

    def start_over(self) -> None:
        self.glances_left, self._full_rows_left = 0, ROWS_BEFORE_THINNING


def _are_on_the_cpu(gradients: list[Tensor]) -> bool:
    """Summing one on a GPU would wait for it."""
    return all(gradient.is_cpu for gradient in gradients)
