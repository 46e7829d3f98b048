"""Follows what is in `.grad` between backward passes and updates, without keeping it alive."""

from __future__ import annotations

import math
from collections.abc import Iterable

from torch import Tensor

from ...._torch import internals
from ...gradient_norm import norm_now
from ...tensor_refs import TensorRef

_MAX_MARKS = 512


class Mark:
    """A parameter's gradient at one moment."""

    def __init__(self, parameter: Tensor, gradient: Tensor) -> None:
        self.parameter = TensorRef(parameter)
        self._gradient = TensorRef(gradient)
        self._version = internals.version_of(gradient)

    def gradient(self) -> Tensor | None:
        """None once it was dropped or replaced."""
        parameter = self.parameter()
        now = None if parameter is None else parameter.grad
        return now if now is not None and now is self._gradient() else None

    def is_untouched(self) -> bool:
        """A write through `.data` is not counted, and shows only in the values."""
        gradient = self.gradient()
        return gradient is not None and internals.version_of(gradient) == self._version


def marks_of(parameters: Iterable[Tensor | None]) -> list[Mark]:
    found = [(p, p.grad) for p in parameters if p is not None and p.is_leaf and p.grad is not None]
    return [Mark(*pair) for pair in found[:: 1 + len(found) // _MAX_MARKS]]


def norm_of(marks: Iterable[Mark]) -> float:
    """It waits for the device, so it is for confirming a suspicion."""
    gradients = [gradient for mark in marks if (gradient := mark.gradient()) is not None]
    return norm_now(gradients) or 0.0


def is_signal(norm: float) -> bool:
    """Scripts and scalers drop gradients that are not finite on purpose."""
    return 0 < norm < math.inf
