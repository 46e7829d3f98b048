"""A config's canonical form and its hash."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from .config_files import is_config_path, read_config_file
from .plain import to_plain

_DROPPED = object()


def canonicalize_config(config: Any, ignore_keys: Iterable[str] | None = None) -> dict[str, Any]:
    """The settings under sorted dotted keys, such as `layers.0.width`.

    Each of `ignore_keys` is a dotted key, dropped together with everything below it.
    """
    leaves = list(_leaves(_settings(config, ignore_keys), ()))
    flat = {".".join(map(str, path)): value for path, value in leaves}
    if len(flat) < len(leaves):
        # {"a.b": 1, "a": {"b": 2}}: quoting keeps both.
        flat = {".".join(map(_quoted, path)): value for path, value in leaves}
    return dict(sorted(flat.items()))


def config_hash(config: Any, *, ignore_keys: Iterable[str] | None = None) -> str:
    """SHA-256 of the settings, whatever holds them. Classes and functions count by name."""
    return hashlib.sha256(_encoded(_settings(config, ignore_keys))).hexdigest()


def plain_settings(config: Any, *, passive: bool = False) -> Any:
    """Plain data from a config object, or from the file that a path names."""
    settings = read_config_file(os.fspath(config)) if is_config_path(config) else config
    return to_plain(settings, passive=passive)


def _settings(config: Any, ignore_keys: Iterable[str] | None) -> Any:
    ignored = {ignore_keys} if isinstance(ignore_keys, str) else set(ignore_keys or ())
    plain = plain_settings(config)
    return _without(plain, "", tuple(ignored)) if ignored else plain


def _without(value: Any, prefix: str, ignored: tuple[str, ...]) -> Any:
    def kept(key: Any, item: Any) -> Any:
        below = f"{prefix}{key}."
        if any(below.startswith(f"{name}.") for name in ignored):
            return _DROPPED
        if not any(name.startswith(below) for name in ignored):
            return item
        item = _without(item, below, ignored)
        # A group that held only ignored keys counts as absent.
        return _DROPPED if item in ({}, []) else item

    if isinstance(value, dict):
        pairs = ((key, kept(key, item)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not _DROPPED}
    if isinstance(value, list):
        # Placeholders keep the later items at their indexes.
        items = [kept(index, item) for index, item in enumerate(value)]
        while items and items[-1] is _DROPPED:
            items.pop()
        return items
    return value


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, dict | list) and (value or not path):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif value is not _DROPPED:
        yield path, value


def _quoted(key: Any) -> str:
    return key if isinstance(key, str) and key.isidentifier() else repr(key)


def _encoded(value: Any) -> bytes:
    """Typed and self-delimiting, so that no two trees share an encoding. Hashes depend on it."""
    if isinstance(value, dict):
        entries = sorted(_encoded(key) + _encoded(item) for key, item in value.items())
        return b"{%b}" % b"".join(entries)
    if isinstance(value, list):
        return b"[%b]" % b"".join(map(_encoded, value))
    if isinstance(value, str):
        text = value.encode("utf-8", "surrogatepass")
        return b"s%d:%b" % (len(text), text)
    if isinstance(value, bool):
        return b"T" if value else b"F"
    if isinstance(value, int):
        return b"i%x;" % value
    if isinstance(value, float):
        # Adding zero turns -0.0 into 0.0.
        return b"f%b;" % (value + 0.0).hex().encode()
    return b"N" if value is None else b"_"
