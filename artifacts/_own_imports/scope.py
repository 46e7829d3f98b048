"""`with own_imports():` marks work of ours. What is imported for it is never a user's file.

The user's code, in this thread or another, still imports what it would without us.
"""

import builtins
import sys
from _thread import _local

from . import importers, sides
from .search_path import SearchPath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
    from types import FrameType, ModuleType
    from typing import Any
else:
    from _frozen_importlib_external import ExtensionFileLoader, PathFinder

_importlib: "Any" = sys.modules["_frozen_importlib"]


class _Thread(_local):
    def __init__(self) -> None:
        self.depth = 0
        # The contested names that it is importing, outermost first, and whether for us.
        self.importing: list[tuple[str, bool]] = []


_thread = _Thread()
_threads_inside = 0
_contested: set[str] = set()
_loaded_for_us: set[str] = set()
_loaded_for_us_earlier: set[str] = set()


class own_imports:
    """Blocks nest, and an inner one costs next to nothing."""

    def __enter__(self) -> None:
        if not _thread.depth:
            _open()
        _thread.depth += 1

    def __exit__(self, *_error: object) -> None:
        _thread.depth -= 1
        if not _thread.depth:
            _close()


def is_open() -> bool:
    return _thread.depth > 0


def first_loaded_for_us() -> set[str]:
    """The top-level modules that the run had not imported when we did. It may have since."""
    return _loaded_for_us_earlier | _loaded_for_us


def _open() -> None:
    global _threads_inside
    with sides.locked():
        _contested.update(SearchPath().contested() - _loaded_for_us)
        _threads_inside += 1
        _replace_finder(PathFinder, _LibraryFinder)
        # Only they see an import that `sys.modules` answers. Most projects never need them.
        if _contested:
            _STATEMENTS.place()
            _BY_NAME.place()
            sides.show_unclaimed(_contested)


def _close() -> None:
    global _threads_inside
    with sides.locked():
        _threads_inside -= 1
        if _threads_inside:
            return
        sides.show_all_users()
        # The path may have grown meanwhile, as it does before a script's first line.
        if late := _loaded_for_us & sys.modules.keys() - _contested:
            for name in SearchPath().contested(late):
                sides.put_aside(name)
        _STATEMENTS.remove()
        _BY_NAME.remove()
        _replace_finder(_LibraryFinder, PathFinder)
        _contested.clear()
        _loaded_for_us_earlier.update(filter(sys.modules.__contains__, _loaded_for_us))
        _loaded_for_us.clear()


def _is_for_us(frame: "FrameType") -> bool:
    is_our_work = is_open() or importers.is_in_our_thread(frame)
    return is_our_work and importers.works_for_us(frame)


def _side_under_way(top: str) -> bool | None:
    return next((ours for name, ours in reversed(_thread.importing) if name == top), None)


class _LibraryFinder(PathFinder):
    """It takes PathFinder's place, since a finder before that could not say "there is none"."""

    @classmethod
    def find_spec(
        cls, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if path is not None and not _contested:
            return PathFinder.find_spec(name, path, target)
        ours = _side_under_way(name.partition(".")[0])
        if not (_is_for_us(sys._getframe()) if ours is None else ours):
            _loaded_for_us.discard(name)
            return PathFinder.find_spec(name, path, target)
        if path is not None:
            spec = PathFinder.find_spec(name, path, target)
        else:
            spec = SearchPath().find_library(name)
            if name not in sys.modules:
                _loaded_for_us.add(name)
        if _contested and spec is not None and type(spec.loader) is ExtensionFileLoader:
            spec.loader = _ExtensionLoader(name, spec.loader.path)
        return spec


class _ExtensionLoader(ExtensionFileLoader):
    """Cython's imports read `sys.modules` past every hook, as numpy.random's of `secrets` does."""

    def create_module(self, spec: "ModuleSpec") -> "ModuleType":
        module: ModuleType = _with_standard_library(super().create_module, (spec,))
        return module

    def exec_module(self, module: "ModuleType") -> None:
        _with_standard_library(super().exec_module, (module,))


def _with_standard_library(load: "Callable[..., Any]", arguments: "tuple[object, ...]") -> "Any":
    for top in filter(sides.user_has_loaded, sorted(_contested & sys.stdlib_module_names)):
        load, arguments = _import_side, (top, True, load, arguments)
    return load(*arguments)


def _replace_finder(old: "Any", new: "Any") -> None:
    """In place, so that another thread's walk through the list misses no finder."""
    for position, finder in enumerate(sys.meta_path):
        if finder is old:
            sys.meta_path[position] = new


class _Hook:
    def __init__(self, owner: object, name: str, function: "Callable[..., Any]") -> None:
        self._owner, self._name, self._function = owner, name, function
        self._is_placed = False
        self.original: Callable[..., Any] = getattr(owner, name)

    def place(self) -> None:
        if not self._is_placed:
            self._is_placed, self.original = True, getattr(self._owner, self._name)
            setattr(self._owner, self._name, self._function)

    def remove(self) -> None:
        """If somebody has wrapped it since, it stays, and passes every call on."""
        if getattr(self._owner, self._name) is self._function:
            self._is_placed = False
            setattr(self._owner, self._name, self.original)


def _import_statement(
    name: str, globals: "Any" = None, locals: "Any" = None, fromlist: "Any" = (), level: int = 0
) -> "Any":
    arguments = (name, globals, locals, fromlist, level)
    home = globals.get("__package__") if level and isinstance(globals, dict) else name
    top = home.partition(".")[0] if isinstance(home, str) else ""
    if top not in _contested:
        return _STATEMENTS.original(*arguments)
    # PyImport_Import passes a list, and then takes the module from `sys.modules` itself.
    is_native = type(fromlist) is list
    ours = _wants_library(name, by_name=is_native or globals is None)
    return _import_side(top, ours, _STATEMENTS.original, arguments, keep_shown=is_native)


def _import_by_name(name: str, *rest: object) -> "Any":
    top = name.partition(".")[0]
    if top not in _contested or _side_under_way(top) is not None:
        return _BY_NAME.original(name, *rest)
    return _import_side(top, _wants_library(name, by_name=True), _BY_NAME.original, (name, *rest))


_STATEMENTS = _Hook(builtins, "__import__", _import_statement)
_BY_NAME = _Hook(_importlib, "_find_and_load", _import_by_name)


def _wants_library(name: str, *, by_name: bool) -> bool:
    frame = sys._getframe()
    # That is how pickle and the tracers get from a user's object to its module.
    if by_name and sides.user_has_loaded(name) and not importers.is_loading_a_module(frame):
        return False
    return _is_for_us(frame)


def _import_side(
    top: str,
    ours: bool,
    load: "Callable[..., Any]",
    arguments: "tuple[object, ...]",
    *,
    keep_shown: bool = False,
) -> "Any":
    # The lock that Python takes to load this name, so another thread waits for its own side.
    lock = _importlib._get_module_lock(top)
    try:
        lock.acquire()
    except _importlib._DeadlockError:  # Python, too, then goes on without it.
        lock = None
    enclosing = _side_under_way(top)
    _thread.importing.append((top, ours))
    try:
        sides.show(top, library=ours)
        return load(*arguments)
    finally:
        _thread.importing.pop()
        if enclosing is not None:
            sides.show(top, library=enclosing)
        elif sides.user_has_loaded(top) and not keep_shown:
            sides.show(top, library=False)
        if lock is not None:
            lock.release()
