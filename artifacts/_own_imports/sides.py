"""Two modules for one name: the library that we need, and the user's own.

`sys.modules` shows one of them, with its submodules, while the other is kept here.
"""

import _imp
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType
    from typing import Any

_aside: "dict[str, dict[str, ModuleType]]" = {}
_showing_library: set[str] = set()


class locked:
    """Python's own import lock, which unlike one of ours is sound after a fork."""

    def __enter__(self) -> None:
        _imp.acquire_lock()

    def __exit__(self, *_error: object) -> None:
        _imp.release_lock()


def show(top: str, *, library: bool) -> None:
    with locked():
        if library == (top in _showing_library):
            return
        prefix, coming = top + ".", _aside.pop(top, {})
        modules = sys.modules.copy()
        going = {name: modules[name] for name in modules if name == top or name.startswith(prefix)}
        _aside[top] = going
        # Parts of the standard library need the true `sys`, as for `type(sys)`.
        if not library and top not in sys.stdlib_module_names:
            _let_find_itself(going)
        _showing_library.symmetric_difference_update([top])
        # In this order, a name that both sides have is never missing.
        sys.modules.update(coming)
        for name in going.keys() - coming.keys():
            sys.modules.pop(name, None)


def put_aside(top: str) -> None:
    """For a library that was loaded before its name was known to be contested."""
    with locked():
        _showing_library.add(top)
        _aside.pop(top, None)
        show(top, library=False)


def show_unclaimed(names: set[str]) -> None:
    """The standard library reads `sys.modules` for its own, as `catch_warnings` does."""
    for top in names & _aside.keys():
        if top not in sys.modules:
            show(top, library=True)


def show_all_users() -> None:
    for top in list(_showing_library):
        show(top, library=False)


def user_has_loaded(name: str) -> bool:
    top = name.partition(".")[0]
    with locked():
        return name in (_aside[top] if top in _showing_library else sys.modules)


def _let_find_itself(library: "dict[str, ModuleType]") -> None:
    """psutil looks itself up in `sys.modules`, where it no longer is."""
    for module in library.values():
        if type(module) is type(sys) and vars(module).get("sys") is sys:
            vars(module)["sys"] = _SysOfLibraries()


class _SysOfLibraries:
    @property
    def modules(self) -> "_ModulesOfLibraries":
        return _ModulesOfLibraries()

    def __getattr__(self, name: str) -> "Any":
        return getattr(sys, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(sys, name, value)


class _ModulesOfLibraries:
    """`sys.modules`, except that `[name]` also finds a library that has been put aside."""

    def __getitem__(self, name: str) -> "ModuleType":
        top = name.partition(".")[0]
        with locked():
            aside = {} if top in _showing_library else _aside.get(top, {})
            return aside[name] if name in aside else sys.modules[name]

    def __setitem__(self, name: str, module: "ModuleType") -> None:
        sys.modules[name] = module

    def __delitem__(self, name: str) -> None:
        del sys.modules[name]

    def __contains__(self, name: str) -> bool:
        return name in sys.modules

    def __iter__(self) -> "Iterator[str]":
        return iter(sys.modules)

    def __len__(self) -> int:
        return len(sys.modules)

    def __getattr__(self, name: str) -> "Any":
        return getattr(sys.modules, name)
