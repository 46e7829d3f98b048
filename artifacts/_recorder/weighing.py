"""How much data an object would keep alive, found without running any of its code."""

import gc
import sys
from collections import OrderedDict
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._torch import storages
from .held import MAX_COPIED_BYTES

_FEW_OBJECTS = 512
_TABLES = frozenset({dict, OrderedDict, set})
_NUMBERS = frozenset({bool, int, float, type(None)})
_CODE = (type, ModuleType, CodeType, BuiltinFunctionType)


def light_size(value: object) -> int | None:
    """The bytes that it keeps alive, if they are few and no parameter is among them."""
    return size_reached(value, MAX_COPIED_BYTES, _FEW_OBJECTS, nn.Parameter)


def size_reached(value: object, most_bytes: int, most_objects: int, *barred: type) -> int | None:
    """In bytes; None beyond either limit, or where the data lies out of Python's sight."""
    size, seen = 0, {id(value)}
    waiting: list[Any] = [value]
    for part in waiting:
        kind = type(part)
        if issubclass(kind, (torch.ScriptObject, *barred)):
            return None
        if issubclass(kind, Tensor):
            size += storages.footprint(part)
            inside = [part.grad] if part.is_leaf else []
        elif issubclass(kind, np.ndarray):
            if part.dtype.hasobject:
                return None
            size += part.nbytes if part.base is None else 0
            inside = [part.base]
        else:
            size += sys.getsizeof(part) if kind in (str, bytes, bytearray) else 0
            inside = _referents(part)
        for inner in inside:
            if id(inner) not in seen:
                seen.add(id(inner))
                waiting.append(inner)
        if size > most_bytes or len(waiting) > most_objects:
            return None
    return size


def _referents(value: object) -> list[Any]:
    if type(value) is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    if type(value) is dict:
        # From Python 3.13, the collector does not see into an instance's dict.
        keys = () if set(map(type, value)) <= {str} else value
        return [*keys, *filter(_may_weigh, value.values())]
    return [] if issubclass(type(value), _CODE) else gc.get_referents(value)


def _may_weigh(value: Any) -> bool:
    """Most of a module's attributes are flags, and tables without hooks."""
    kind = type(value)
    return bool(value) if kind in _TABLES else kind not in _NUMBERS
