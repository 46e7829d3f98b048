"""Loss, gradient norm, learning rate and input shapes over a run, in bounded memory."""

import math
from collections import deque
from typing import Any

Row = dict[str, Any]

RECENT_ROWS = 200
MAX_CURVE_POINTS = 512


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

    def curve(self) -> list[Row]:
        """The whole run: evenly thinned, then every recent row."""
        first_recent = self.count - len(self.recent)
        rows = [row for position, row in self._curve if position < first_recent]
        return [
            {key: row[key] for key in ("step", "loss", "grad_norm", "skipped") if key in row}
            for row in (*rows, *self.recent)
        ]


def is_bad(reading: float | None) -> bool:
    return reading is not None and not math.isfinite(reading)
