"""Recognises `weight -= rate * weight.grad` in a run that has no optimizer."""

from __future__ import annotations

import torch
from torch import Tensor

from .elements import readable, spread_over
from .gradients import Mark

_MAX_WEIGHTS = 8
_ELEMENTS = 32
# A step by the gradient's sign, as Adam's first ones are, gives about 0.8.
_MIN_COSINE = 0.5


class Position:
    """Some elements of the weights and of their gradients, after a backward pass."""

    def __init__(self, marks: list[Mark]) -> None:
        self._marks = marks[:_MAX_WEIGHTS]
        self._weights = _sample([mark.parameter() for mark in self._marks])
        self._gradients = _sample([mark.gradient() for mark in self._marks])

    def has_descended(self) -> bool:
        """Whether the weights have since moved against those gradients."""
        now = _sample([mark.parameter() for mark in self._marks])
        if now is None or self._weights is None or self._gradients is None:
            return False
        if not now.shape == self._weights.shape == self._gradients.shape:
            return False
        way, gradients = self._weights - now, self._gradients
        return bool(way.dot(gradients) > _MIN_COSINE * way.norm() * gradients.norm())


def _sample(tensors: list[Tensor | None]) -> Tensor | None:
    found = [values for tensor in tensors if (values := readable(tensor)) is not None]
    if not found or len(found) < len(tensors):
        return None
    return torch.cat([spread_over(values, _ELEMENTS).cpu().double() for values in found])
