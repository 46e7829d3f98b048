"""Tells whether gradients were made smaller after a given moment, also through `.data`."""

from __future__ import annotations

from torch import Tensor

from .elements import readable
from .gradients import Mark

_GRADIENTS = 4
_MAX_ELEMENTS = 2**16


class Magnitudes:
    """The largest magnitude in each of the last few small gradients, left on their device."""

    def __init__(self, marks: list[Mark]) -> None:
        small = [m for m in marks if (g := m.gradient()) is not None and g.numel() <= _MAX_ELEMENTS]
        self._largest = [(mark, _largest(mark)) for mark in small[-_GRADIENTS:]]

    def shrink(self) -> tuple[float, float] | None:
        """One that fell, before and after; None if any rose or fell to zero."""
        pairs = [
            (before.item(), now.item())
            for mark, before in self._largest
            if before is not None and (now := _largest(mark)) is not None
        ]
        changed = [(before, now) for before, now in pairs if now != before]
        return max(changed) if changed and all(0 < now < old for old, now in changed) else None


def _largest(mark: Mark) -> Tensor | None:
    values = readable(mark.gradient())
    return None if values is None else values.abs().max()
