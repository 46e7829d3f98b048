"""Nested data as the rows of a table: dotted keys with their values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .._records.config import Config, ConfigSource
from . import wording

MAX_ROWS = 2000
_MAX_SOURCES = 30
_REST = ("…", "the rest is in the bundle's files")
# Text that is easily taken for a value of another type.
_LOOK_ALIKES = {
    "a number": re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE),
    "a boolean": re.compile("true|false", re.IGNORECASE),
    "None": re.compile("None|null"),
}


@dataclass(frozen=True)
class Setting:
    """A value whose type matters, and so shows."""

    key: str
    text: str
    # The class that colours it, as in source code.
    style: str
    # What it is not, though it is text that looks like it.
    looks_like: str | None = None
    is_hashed: bool = True


@dataclass(frozen=True)
class SettingsOf:
    source: ConfigSource
    settings: list[Setting]
    # With each one's default.
    changed: list[tuple[Setting, str | None]]


def text_rows(data: Any) -> list[tuple[str, str]]:
    rows = [
        (wording.clip(key, 200), wording.clip(wording.plain(value), 400))
        for key, value in islice(_leaves(data), MAX_ROWS + 1)
    ]
    return [*rows[:MAX_ROWS], _REST] if rows[MAX_ROWS:] else rows


def settings(data: Any, unhashed: list[str] | None = None, most: int = MAX_ROWS) -> list[Setting]:
    prefixes = tuple(f"{key}." for key in unhashed or ())
    rows = [
        _setting(key, value, is_hashed=not f"{key}.".startswith(prefixes))
        for key, value in islice(_leaves(data), most + 1)
    ]
    return [*rows[:most], Setting(*_REST, "c")] if rows[most:] else rows


def settings_by_source(config: Config | None) -> list[SettingsOf]:
    sources = config.by_source()[:_MAX_SOURCES] if config else []
    found, room = [], 2 * MAX_ROWS
    for source, data in sources:
        rows = settings(data, source.unhashed, min(max(room, 20), MAX_ROWS))
        room -= len(rows)
        changed = [(_setting(each.key, each.value), each.default) for each in source.changed[:200]]
        found.append(SettingsOf(source, rows, changed))
    return [each for each in found if each.settings]


def _setting(key: str, value: Any, *, is_hashed: bool = True) -> Setting:
    style = {str: "s", int: "n", float: "n", bool: "k", type(None): "k"}.get(type(value), "")
    text = wording.clip(wording.literal(value), 400)
    return Setting(wording.clip(key, 200), text, style, looks_like(value), is_hashed)


def looks_like(value: Any) -> str | None:
    word = value if isinstance(value, str) and len(value) < 40 else ""
    return next((kind for kind, pattern in _LOOK_ALIKES.items() if pattern.fullmatch(word)), None)


def _leaves(data: Any) -> Iterator[tuple[str, Any]]:
    pending = [("", data)] if data not in (None, {}, []) else []
    while pending:
        key, value = pending.pop()
        if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, dict) and value:
            pending += [(f"{key}.{k}" if key else str(k), v) for k, v in reversed(value.items())]
        else:
            yield key, value
