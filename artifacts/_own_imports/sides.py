"""Two modules for one name: the library that we need, and the user's own.

`sys.modules` shows one of them, with its submodules, while the other is kept here.
"""

import _imp
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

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
    """A library may look itself up in `sys.modules`, as `warnings` does."""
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
