"""Finds the tensors in a script's lists, dicts and objects, without running any of its code."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

from .._host.user_files import is_users_class
from .._values import peek

_MIN_LENGTH = 3
_MAX_LENGTH = 100_000
_MAX_FIELDS = 64
_DEPTH = 2
_HOLD_NOTHING = (str, int, float, type(None), type, ModuleType, FunctionType, nn.Module)


def collections(named: list[tuple[str, Any]]) -> Iterator[tuple[str, list[Tensor]]]:
    """Each list, deque or dict with a tensor in several of its entries, once."""
    for name, value in _reachable(named):
        if _is_collection(value):
            yield name, _gathered(value)


def holdings(
    named: list[tuple[str, Any]], is_wanted: Callable[[Tensor], bool]
) -> Iterator[tuple[str, list[Tensor]]]:
    """Single tensors, and the collections that may grow and whose latest entry has such a one."""
    for name, value in _reachable(named):
        if peek.is_tensor(value):
            if is_wanted(value):
                yield name, [value]
        elif peek.is_a(value, deque) and deque.maxlen.__get__(value) is not None:
            continue
        elif _is_collection(value):
            if any(map(is_wanted, _tensors(_entries(value, _MAX_LENGTH)[-1], _DEPTH))):
                yield name, _gathered(value)
        elif peek.is_a(value, tuple) and (wanted := list(filter(is_wanted, _tensors(value, 1)))):
            yield name, wanted[:1]


def _reachable(named: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """These values, and the fields of those that are records of some kind."""
    seen: set[int] = set()
    level = named
    for _ in range(_DEPTH + 1):
        inner: list[tuple[str, Any]] = []
        for name, value in level:
            if id(value) in seen or peek.is_a(value, *_HOLD_NOTHING):
                continue
            seen.add(id(value))
            yield name, value
            if not _is_collection(value):
                inner += islice(_fields(name, value), _MAX_FIELDS)
        level = inner


def _is_collection(value: Any) -> bool:
    entries = _entries(value, _MAX_LENGTH)
    if len(entries) < _MIN_LENGTH or peek.is_a(value, tuple) or not _tensors(entries[-1], _DEPTH):
        return False
    if not peek.is_a(value, dict) or len(entries) > _MAX_FIELDS:
        return True
    return type(next(iter(dict.keys(value)))) is not str  # Else fields, each with its own name.


def _gathered(value: Any) -> list[Tensor]:
    return [tensor for entry in _entries(value, _MAX_LENGTH) for tensor in _tensors(entry, _DEPTH)]


def _entries(value: Any, most: int) -> list[Any]:
    """Past any method of a subclass."""
    if peek.is_a(value, dict):
        return list(islice(dict.values(value), most))
    base: Any = next((kind for kind in (list, tuple, deque) if peek.is_a(value, kind)), None)
    return [] if base is None else list(islice(base.__iter__(value), most))


def _tensors(value: Any, depth: int) -> list[Tensor]:
    if peek.is_tensor(value):
        return [value]
    inside = _entries(value, _MAX_FIELDS) if depth else []
    return [tensor for entry in inside for tensor in _tensors(entry, depth - 1)]


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if peek.is_a(value, dict):
        pairs = list(islice(dict.items(value), _MAX_FIELDS))
        yield from ((f"{name}[{key!r}]", item) for key, item in pairs if type(key) is str)
    elif is_users_class(type(value)):
        yield from ((f"{name}.{key}", item) for key, item in list(peek.attributes(value).items()))
