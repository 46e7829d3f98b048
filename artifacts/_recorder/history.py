"""Loss, gradient norm, learning rate and input shapes over a run, in bounded memory."""

import math
from collections import deque
from typing import TypedDict

RECENT_ROWS = 200
MAX_CURVE_POINTS = 512


class InputLayout(TypedDict):
    name: str
    shape: list[int] | None
    dtype: str


class _Skippable(TypedDict, total=False):
    # By a GradScaler, for non-finite gradients.
    skipped: bool


class CurvePoint(_Skippable):
    step: int
    loss: float | None
    grad_norm: float | None


class Row(CurvePoint):
    """One backward. A dict is the cheapest to make, and to send to the supervisor."""

    lr: float | None
    inputs: list[InputLayout]


class History:
    def __init__(self) -> None:
        self.recent: deque[Row] = deque(maxlen=RECENT_ROWS)
        self.count = 0
        self._curve: list[tuple[int, Row]] = []
        self._stride = 1

    def add(self, row: Row) -> None:
        self.recent.append(row)
        if self.count % self._stride == 0:
            self._curve.append((self.count, row))
            if len(self._curve) > MAX_CURVE_POINTS:
                del self._curve[1::2]
                self._stride *= 2
        self.count += 1

    def curve(self) -> list[CurvePoint]:
        """The whole run: evenly thinned, then every recent row."""
        first_recent = self.count - len(self.recent)
        rows = [row for position, row in self._curve if position < first_recent]
        return [_point_of(row) for row in (*rows, *self.recent)]


def _point_of(row: Row) -> CurvePoint:
    point = CurvePoint(step=row["step"], loss=row["loss"], grad_norm=row["grad_norm"])
    if "skipped" in row:
        point["skipped"] = row["skipped"]
    return point


def is_bad(reading: float | None) -> bool:
    return reading is not None and not math.isfinite(reading)
