"""Loss, gradient norm, learning rate and input shapes over a run, in bounded memory."""

import math
from collections import deque
from collections.abc import Iterator
from typing import TypedDict

from .._values.outline import Outline

RECENT_ROWS = 200
_STRETCHES = 256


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
    lr: float | None


class Row(CurvePoint):
    """One backward. A dict is the cheapest to make, and to send to the supervisor."""

    inputs: list[InputLayout]


class History:
    def __init__(self) -> None:
        self.recent: deque[Row] = deque(maxlen=RECENT_ROWS)
        self.count = 0
        # What `recent` has dropped. By then a row has its rate, which the update fills in.
        self._older = Outline(_columns, _STRETCHES)

    def add(self, row: Row) -> None:
        if self.count >= RECENT_ROWS:
            self._older.add(self.recent[0])
        self.recent.append(row)
        self.count += 1

    def curve(self) -> list[CurvePoint]:
        """The whole run: the extremes of each older stretch, then every recent row."""
        return [_point_of(row) for row in (*self._older.items(), *self.recent)]


def _columns(rows: list[Row]) -> Iterator[list[float | None]]:
    yield [row["loss"] for row in rows]
    yield [row["grad_norm"] for row in rows]
    yield [row["lr"] for row in rows]


def _point_of(row: Row) -> CurvePoint:
    point = CurvePoint(step=row["step"], lr=row["lr"], loss=row["loss"], grad_norm=row["grad_norm"])
    if "skipped" in row:
        point["skipped"] = row["skipped"]
    return point


def is_bad(reading: float | None) -> bool:
    return reading is not None and not math.isfinite(reading)
