"""Reads a few elements of a weight, whatever its size and kind."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from ...._torch import internals, storages

_FINGERPRINT_SIZE = 32


def readable(tensor: Tensor | None) -> Tensor | None:
    """This process's floating-point values, without a graph; None if there are none to read."""
    if tensor is None or nn.parameter.is_lazy(tensor) or not tensor.is_floating_point():
        return None
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        return None
    values = internals.local_values(tensor).detach()
    if not storages.is_plain(values) or values.element_size() == 1:
        return None
    # FSDP frees a storage and keeps the shape.
    return values if values.numel() and values.untyped_storage().nbytes() else None


def spread_over(values: Tensor, most: int) -> Tensor:
    """A copy of evenly spaced elements: the same ones of every tensor of this shape."""
    count = values.numel()
    stride = max(1, count // most)
    while math.gcd(stride, count) > 1:  # Or all would lie in a few columns.
        stride += 1
    return values.take(torch.arange(min(count, most), device=values.device) * stride % count)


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
