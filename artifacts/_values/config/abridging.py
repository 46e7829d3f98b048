"""Puts a digest in place of the data in a config, such as a vocabulary or a list of files."""

from typing import Any

from .canonical import config_hash

MAX_TABLE_VALUES = 10_000
_MAX_GROUP_ENTRIES = 50


def abridged(settings: Any) -> Any:
    """Plain settings, with each table of over MAX_TABLE_VALUES values as its length and hash."""
    if isinstance(settings, dict):
        return {key: _abridged(item)[0] for key, item in settings.items()}
    return settings


def _abridged(value: Any) -> tuple[Any, int]:
    """The value, and how many values it still holds. Inner tables go first."""
    if not isinstance(value, dict | list):
        return value, 1
    parts = [_abridged(item) for item in (value.values() if isinstance(value, dict) else value)]
    count = sum(size for _, size in parts)
    # A group of a few settings stays, whatever each of them holds.
    if count > MAX_TABLE_VALUES and len(parts) > _MAX_GROUP_ENTRIES:
        kind = type(value).__name__
        return f"{kind}(length={len(value)}, sha256={config_hash(value)})", 1
    items = [item for item, _ in parts]
    return dict(zip(value, items, strict=True)) if isinstance(value, dict) else items, count
