"""Tells from a few elements whether a weight has changed."""

from __future__ import annotations

import torch
from torch import Tensor

from .elements import readable, spread_over

_FINGERPRINT_SIZE = 32


class Fingerprint:
    """Tells whether a weight was written, also through `.data`, which no version counts."""

    def __init__(self, tensor: Tensor) -> None:
        values = readable(tensor)
        self._sample = None if values is None else spread_over(values, _FINGERPRINT_SIZE)

    def still_fits(self, tensor: Tensor) -> bool:
        """A move or a cast is no change. False where it cannot be known."""
        values = readable(tensor)
        if values is None or self._sample is None:
            return False
        now = spread_over(values, _FINGERPRINT_SIZE)
        return torch.equal(now, self._sample.to(now))
