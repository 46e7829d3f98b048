"""Runs a callback once the user's code has imported a module, without importing it for them."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from .._containment import contained
from .._own_imports.scope import own_imports
from .tracebacks import drop_own_frame


def when_imported(name: str, callback: Callable[[], object]) -> Callable[[], None]:
    """Call `callback` now if `name` is imported, else right after it is. Returns a canceller."""
    watcher = _Watcher(name, callback)
    if sys.modules.get(name) is not None:
        watcher.fire()
    else:
        sys.meta_path.insert(0, watcher)
    return watcher.cancel


class _Watcher:
    def __init__(self, name: str, callback: Callable[[], object]) -> None:
        self._name = name
        self._callback: Callable[[], object] | None = callback
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec.loader, self)
        return spec

    def fire(self) -> None:
        callback = self._callback
        self.cancel()
        if callback is not None:
            with contained(), own_imports():
                callback()

    def cancel(self) -> None:
        self._callback = None
        if self in sys.meta_path:
            sys.meta_path.remove(self)


class _NotifyingLoader(Loader):
    def __init__(self, loader: Loader, watcher: _Watcher) -> None:
        self._loader = loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            drop_own_frame(error)
            raise
        self._watcher.fire()
