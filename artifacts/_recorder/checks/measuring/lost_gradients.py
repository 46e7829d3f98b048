"""Counts the backward passes whose gradients are cleared before any update has used them."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType

from torch import Tensor

from ...._host.sites import Site
from ..watching.events import Backward
from .gradients import Mark, is_signal, marks_of, norm_of

_MAX_PASSES = 256
_WATCHED_GRADIENTS = 4


class Interval:
    """From one update of an optimizer to its next."""

    def __init__(self, *, is_suspect: bool) -> None:
        self.passes = 0
        self.lost_passes = 0
        # Of the latest pass.
        self.site: Site | None = None
        self.norm = 0.0
        self.cleared_at: Site | None = None
        self._marks: list[Mark] = []
        self._step = -1
        self._is_suspect = is_suspect
        self._callers: set[int] = set()

    def backward_starts(self, step: int) -> None:
        if self.passes <= _MAX_PASSES:
            self.lost_passes += self.is_lost(step)

    def backward_returned(
        self, backward: Backward, parameters: Iterable[Tensor], step: int
    ) -> None:
        self.passes += 1
        if self.passes > _MAX_PASSES:
            self._marks = []
            return
        self._marks, self._step = marks_of(parameters), step
        self._callers.add(_callers(backward.frame))
        if self._is_suspect:
            self.site, self.norm = backward.site, norm_of(self._marks)

    def is_lost(self, step: int) -> bool:
        """Whether the latest pass is. Another optimizer's update may have been what it was for."""
        if not self._marks or step != self._step:
            return False
        if self._is_suspect:
            return is_signal(self.norm) and not norm_of(self._marks)
        # The first look must be cheap. It may be wrong, as the next ones measure.
        if any(mark.is_untouched() for mark in self._marks):
            return False
        return not norm_of(self._marks[-_WATCHED_GRADIENTS:])

    def keeps_only_last_pass(self) -> bool:
        """Per-sample and adversarial gradients are taken elsewhere, or put back by hand."""
        is_one_loop = self.passes == self.lost_passes + 1 > 1 and len(self._callers) == 1
        return is_one_loop and (not self._is_suspect or norm_of(self._marks) == self.norm)


def _callers(frame: FrameType | None) -> int:
    places = []
    while frame is not None:
        places.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return hash(tuple(places))
