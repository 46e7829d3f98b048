"""Reads a few elements of a tensor, whatever its size and kind, and always at the same places."""

import math
from functools import lru_cache
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from ...._torch import internals, storages

_GOLDEN = (math.sqrt(5) - 1) / 2


def is_readable(value: Any) -> TypeGuard[Tensor]:
    """Whether it is dense and has real numbers, all in this process."""
    if type(value) not in (Tensor, nn.Parameter) or not storages.is_plain(value.detach()):
        return False
    # Torch has few kernels for float8.
    if value.is_complex() or (value.is_floating_point() and value.element_size() == 1):
        return False
    # FSDP frees a storage and keeps the shape.
    return bool(value.numel() and value.untyped_storage().nbytes())


def readable(tensor: Tensor | None) -> Tensor | None:
    """This process's floating-point values, without a graph; None if there are none to read."""
    if tensor is None or nn.parameter.is_lazy(tensor) or not tensor.is_floating_point():
        return None
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        return None
    values = internals.local_values(tensor).detach()
    return values if is_readable(values) else None


@lru_cache(maxsize=256)
def spread(size: int, count: int) -> tuple[int, ...]:
    """One place in each of `count` equal parts. Even steps could all meet one padded column."""
    if size <= count:
        return tuple(range(size))
    edges = [size * part // count for part in range(count + 1)]
    return tuple(
        edges[part] + int(part * _GOLDEN % 1 * (edges[part + 1] - edges[part]))
        for part in range(count)
    )


@lru_cache(maxsize=64)
def _places(size: int, count: int) -> Tensor:
    return torch.tensor(spread(size, count), device="cpu")


def spread_over(values: Tensor, most: int) -> Tensor:
    """A copy of some elements: the same ones of every tensor of this shape."""
    return values.take(_places(values.numel(), most).to(values.device))


def elements_at(tensor: Tensor, places: Tensor) -> Tensor | None:
    """In float64 on the CPU, as if the tensor were flat. None for a kind that cannot be read."""
    if not is_readable(tensor):
        return None
    try:
        return tensor.detach().take(places.to(tensor.device)).cpu().double()
    except RuntimeError:  # Such as uint16, for which torch has few kernels.
        return None


def elements(tensor: Tensor, count: int) -> list[float]:
    if not is_readable(tensor):
        return []
    found = elements_at(tensor, _places(tensor.numel(), count))
    return [] if found is None else found.tolist()
