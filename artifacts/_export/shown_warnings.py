"""Mutes warnings without making Python forget which ones it has shown.

Any change to the filters, `catch_warnings` included, starts a new version of them, and that empties
each module's record of the warnings that are shown only once.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_IGNORE_ALL = ("ignore", None, Warning, None, 0)


@contextmanager
def warnings_muted() -> Iterator[None]:
    version = _filters_version()
    current = [(shown, dict(shown)) for shown in _registries() if shown.get("version") == version]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        version = _filters_version()
        for registry, shown in current:
            registry.clear()
            registry.update(shown, version=version)


def _registries() -> Iterator[dict[Any, Any]]:
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # Not `vars`, which would load a lazy module.
            registry = object.__getattribute__(module, "__dict__").get("__warningregistry__")
            if type(registry) is dict:
                yield registry


def _filters_version() -> object:
    """Python tells it only by stamping the registry of a warning."""
    registry: dict[Any, Any] = {}
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_ALL)
    try:
        warnings.warn_explicit("", Warning, __file__, 0, registry=registry)
    finally:
        filters.remove(_IGNORE_ALL)
    return registry.get("version")
