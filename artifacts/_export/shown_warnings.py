"""Mutes warnings without making Python forget which ones it has shown.

Any change to the filters, `catch_warnings` included, starts a new version of them, and that empties
each module's record of the warnings that are shown only once.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

from .._host.muting import warnings_ignored


@contextmanager
def warnings_muted(*, is_alone: bool = True) -> Iterator[None]:
    """Unless `is_alone`, the filters that anyone adds meanwhile stay."""
    version = _filters_version()
    current = [(shown, dict(shown)) for shown in _registries() if shown.get("version") == version]
    try:
        with warnings.catch_warnings() if is_alone else nullcontext(), warnings_ignored():
            yield
    finally:
        version = _filters_version()
        for registry, shown in current:
            if is_alone:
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
    with warnings_ignored():
        warnings.warn_explicit("", Warning, __file__, 0, registry=registry)
    return registry.get("version")
