"""Finds the places where two pieces of plain data differ."""

import re
from collections.abc import Iterator
from typing import Any

from .changes import ABSENT, Area, Change

_MAX_WHOLE_LIST = 16


def differences(section: Area, a: Any, b: Any, key: str = "") -> Iterator[Change]:
    """One change for each dotted key. A short list of plain values counts as one value."""
    if isinstance(a, list) and isinstance(b, list) and not (_is_short(a) and _is_short(b)):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, dict) and isinstance(b, dict):
        for name in {**a, **b}:
            below = f"{key}.{name}" if key else str(name)
            yield from differences(section, a.get(name, ABSENT), b.get(name, ABSENT), below)
    # By repr, NaN equals NaN, and 1 differs from 1.0 and from True, as in the config's hash.
    elif repr(a) != repr(b):
        yield Change(section, key or section, a, b)


def mentions(text: str, term: str) -> bool:
    """Whether the term stands in the text as a whole name or number."""
    pattern = rf"(?<!\w)(?<!\d\.){re.escape(term)}(?!\w|\.\d)"
    return bool(term) and term in text and re.search(pattern, text) is not None


def _is_short(items: list[Any]) -> bool:
    return len(items) <= _MAX_WHOLE_LIST and not any(isinstance(n, dict | list) for n in items)
