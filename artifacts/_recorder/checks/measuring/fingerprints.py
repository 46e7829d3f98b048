"""Tells batches apart by a few of their elements."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ...._torch import trees
from ...._values import peek
from .elements import elements

_ELEMENTS = 96
_MAX_FIELDS = 8


class Field(NamedTuple):
    """Of one tensor of a batch."""

    digest: int
    # How hard it is for another batch to match by chance.
    bits: float


Fingerprint = tuple[Field, ...]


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
