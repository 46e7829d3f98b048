"""Strict JSON for plain data: non-finite floats are tagged, and reading is bounded."""

import json
import math
import os
from itertools import accumulate
from typing import Any

from .text import well_formed

MAX_DEPTH = 128
MAX_CONTAINERS = 2_000_000
# What we write stays clear of what we refuse to read.
WRITTEN_DEPTH = MAX_DEPTH - 8
TOO_DEEP = "<nested too deeply>"

_MAX_INDENTED = 200_000
_TAG = "$float"
_NON_FINITE = ("nan", "inf", "-inf")
# Python refuses to convert integers of more than 4,300 digits.
_MAX_INTEGER_BITS = 14_000
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def encode(data: Any, _depth: int = 0) -> Any:
    """A copy of plain data that `json.dumps(..., allow_nan=False)` accepts."""
    if data is None or isinstance(data, str):
        return data
    if isinstance(data, float):
        return data if math.isfinite(data) else {_TAG: repr(float(data))}
    if isinstance(data, int):
        return data if data.bit_length() <= _MAX_INTEGER_BITS else hex(data)
    if _depth >= WRITTEN_DEPTH:
        return TOO_DEEP
    if isinstance(data, dict):
        return {str(key): encode(value, _depth + 1) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [encode(item, _depth + 1) for item in data]
    if isinstance(data, os.PathLike):
        return os.fsdecode(data)
    raise TypeError(f"{type(data).__name__} is not plain data")


def decode(data: Any) -> Any:
    if isinstance(data, dict):
        return _untag({key: decode(value) for key, value in data.items()})
    if isinstance(data, list):
        return [decode(item) for item in data]
    return data


def dumps(data: Any) -> str:
    encoded = encode(data)
    text = json.dumps(encoded, ensure_ascii=False, allow_nan=False)
    # Indenting is several times slower, and helps only in a file that a person would read.
    if len(text) < _MAX_INDENTED:
        text = json.dumps(encoded, indent=1, ensure_ascii=False)
    return well_formed(text) + "\n"


def loads(raw: bytes) -> Any:
    """Parse and decode JSON from a stranger. Raises ValueError if it is broken or past a limit."""
    _check_structure(raw)
    return json.loads(raw.decode("utf-8-sig", errors="replace"), object_hook=_untag)


def _untag(mapping: dict[str, Any]) -> Any:
    if len(mapping) == 1 and mapping.get(_TAG) in _NON_FINITE:
        return float(mapping[_TAG])
    return mapping


def _check_structure(raw: bytes) -> None:
    """Measured before parsing, since the parser recurses and allocates without bound."""
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    pieces = marks.replace(b'""', b"").split(b'"', 2 * MAX_CONTAINERS)
    brackets = b"".join(pieces[::2])
    if len(pieces) > 2 * MAX_CONTAINERS or len(brackets) > 2 * MAX_CONTAINERS:
        raise ValueError(f"it holds more than {MAX_CONTAINERS:,} lists and objects")
    if max(accumulate(map(_DEPTH_CHANGE.__getitem__, brackets)), default=0) > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
