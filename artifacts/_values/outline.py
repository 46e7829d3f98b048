"""Thins a long series without losing a spike: of each stretch, the extremes stay."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from math import inf
from typing import Generic, TypeVar

T = TypeVar("T")

# For each quantity of the series, the values that these items have. None is no reading.
Columns = Callable[[list[T]], Iterable[Sequence[float | None]]]

# A stretch that is still filling is cut down after this many items.
_BATCH = 256


def landmarks(items: list[T], columns: Columns[T]) -> list[T]:
    """The first item and, of each column, the lowest, the highest and the first non-finite."""
    if len(items) <= 2:
        return items
    kept = {0}
    for column in columns(items):
        known = [value for value in column if value is not None]
        finite = [value for value in known if -inf < value < inf]
        if finite:
            # The last of equal highs, so that a plateau keeps both its ends.
            kept.add(len(column) - 1 - column[::-1].index(max(finite)))
            kept.add(column.index(min(finite)))
        if len(finite) < len(known):
            kept.add(column.index(next(value for value in known if not -inf < value < inf)))
    return [items[index] for index in sorted(kept)]


class Outline(Generic[T]):
    """A series in bounded memory, as the landmarks of up to `stretches` equal stretches.

    It is whole up to twice that many items, and the newest always stays.
    """

    def __init__(self, columns: Columns[T], stretches: int) -> None:
        self._columns, self._most = columns, stretches
        self._stretches: list[list[T]] = []
        self._width = 2
        self._filling: list[T] = []
        # How many more items the last stretch takes, and how many before it is next cut down.
        self._room = self._due = self._width

    def add(self, item: T) -> None:
        if self._due <= 0:
            self._cut_down()
        self._due -= 1
        self._filling.append(item)

    def items(self) -> list[T]:
        return [*chain.from_iterable(self._stretches), *self._filling]

    def _cut_down(self) -> None:
        self._room -= min(self._room, _BATCH)
        self._filling = landmarks(self._filling, self._columns)
        if not self._room:
            self._stretches.append(self._filling)
            self._filling = []
            if len(self._stretches) >= self._most:
                pairs = (self._stretches[n : n + 2] for n in range(0, len(self._stretches), 2))
                self._stretches = [landmarks([*chain(*pair)], self._columns) for pair in pairs]
                self._width *= 2
            self._room = self._width
        self._due = min(self._room, _BATCH)
