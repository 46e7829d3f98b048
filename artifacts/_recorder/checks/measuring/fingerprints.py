"""Reads a few elements of a tensor, always at the same places, and tells batches apart by them."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...._torch import storages, trees
from ...._values import peek

_ELEMENTS = 96
_MAX_FIELDS = 8
_GOLDEN = (math.sqrt(5) - 1) / 2


class Field(NamedTuple):
    """Of one tensor of a batch."""

    digest: int
    # How hard it is for another batch to match by chance.
    bits: float


Fingerprint = tuple[Field, ...]


def is_readable(tensor: Tensor) -> bool:
    if nn.parameter.is_lazy(tensor) or type(tensor) not in (Tensor, nn.Parameter):
        return False
    return (
        storages.is_plain(tensor.detach())
        and tensor.untyped_storage().nbytes() * tensor.numel() > 0
    )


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


def elements_at(tensor: Tensor, places: Tensor) -> Tensor | None:
    """In float64 on the CPU, as if the tensor were flat. None for a kind that cannot be read."""
    if not is_readable(tensor):
        return None
    try:
        found = tensor.detach().take(places.to(tensor.device)).cpu()
    except RuntimeError:  # Such as float8, for which torch has few kernels.
        return None
    return (found.real if found.is_complex() else found).double()


def elements(tensor: Tensor, count: int) -> list[float]:
    if not is_readable(tensor):
        return []
    found = elements_at(tensor, _places(tensor.numel(), count))
    return [] if found is None else found.tolist()


def digest(values: Sequence[float]) -> int:
    """The same in every process, unlike `hash` of a NaN."""
    return zlib.crc32(ascii(values).encode())


def fingerprint(batch: Any) -> Fingerprint:
    """Empty if the batch has no tensor that can be read."""
    # A graph library's batch keeps its tensors in attributes.
    tensors = trees.flatten(batch, Tensor) or trees.flatten(peek.attributes(batch), Tensor)
    read = (elements(tensor, _ELEMENTS) for tensor in tensors[:_MAX_FIELDS])
    return tuple(Field(digest(values), _bits(values)) for values in read if values)


def bits_of(batch: Fingerprint) -> float:
    return sum(field.bits for field in batch)


def _bits(values: list[float]) -> float:
    if len(values) == 1:
        return 0.0 if values[0].is_integer() else 16.0
    counts = Counter(value for value in values if not math.isnan(value))
    return sum(count * math.log2(len(values) / count) for count in counts.values())
