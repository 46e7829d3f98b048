"""Walks the nested containers in which models take and return tensors."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

MAX_ITEMS = 1024
MAX_DEPTH = 6
ATOMS = frozenset({int, float, bool, str, bytes, type(None)})


def children(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """A container's (key, item) pairs; None for anything else, or for a huge container."""
    if type(value) in ATOMS:
        return None
    if isinstance(value, (tuple, list)):
        return enumerate(value) if len(value) <= MAX_ITEMS else None
    if isinstance(value, (dict, UserDict)):
        return value.items() if len(value) <= MAX_ITEMS else None
    if isinstance(value, SimpleNamespace) or _is_dataclass_instance(value):
        fields: dict[str, Any] = vars(value)
        return fields.items()
    return None


def leaves(value: Any, kind: Any, name: str = "", depth: int = MAX_DEPTH) -> list[tuple[str, Any]]:
    """Every `kind` inside `value`, with its path: `batch['image']`, `state[0]`."""
    if isinstance(value, kind):
        return [(name, value)]
    found: list[tuple[str, Any]] = []
    for key, item in (children(value) if depth else None) or ():
        if type(item) not in ATOMS:
            found += leaves(item, kind, _path(value, name, key), depth - 1)
    return found


def flatten(value: Any, kind: Any, depth: int = MAX_DEPTH) -> list[Any]:
    """As `leaves`, without the cost of the paths."""
    if isinstance(value, kind):
        return [value]
    found: list[Any] = []
    for _, item in (children(value) if depth else None) or ():
        if isinstance(item, kind):
            found.append(item)
        elif type(item) not in ATOMS:
            found += flatten(item, kind, depth - 1)
    return found


def replace(value: Any, kind: Any, change: Callable[[Any], Any], depth: int = MAX_DEPTH) -> Any:
    """A copy of the containers, with `change` applied to every `kind` inside."""
    if isinstance(value, kind):
        return change(value)
    pairs = children(value) if depth else None
    if pairs is None:
        return value
    return rebuild(
        value,
        {
            key: item if type(item) in ATOMS else replace(item, kind, change, depth - 1)
            for key, item in pairs
        },
    )


def rebuild(container: Any, items: dict[Any, Any]) -> Any:
    """A container of the same type, with other items under the same keys."""
    kind = type(container)
    if kind is dict:
        return items
    if kind is tuple or kind is list:
        return kind(items.values())
    if isinstance(container, tuple):
        if hasattr(kind, "_fields") and hasattr(kind, "_make"):
            return tuple.__new__(kind, items.values())
        unchanged = all(old is new for old, new in zip(container, items.values(), strict=True))
        return container if unchanged else kind(list(items.values()))
    rebuilt = copy.copy(container)
    if rebuilt is container:
        return container
    if isinstance(container, (list, dict, UserDict)):
        for key, item in items.items():
            if item is not container[key]:
                rebuilt[key] = item
    else:
        vars(rebuilt).update(items)
    return rebuilt


def _is_dataclass_instance(value: Any) -> bool:
    return (
        dataclasses.is_dataclass(type(value)) and hasattr(value, "__dict__") and not callable(value)
    )


def _path(container: Any, name: str, key: Any) -> str:
    if not name:
        return str(key)
    is_subscripted = isinstance(container, (tuple, list, dict, UserDict))
    return f"{name}[{key!r}]" if is_subscripted else f"{name}.{key}"
