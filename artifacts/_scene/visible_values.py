"""The named values around a failure, gathered without running any of the user's code."""

import gc
import sys
from collections.abc import Iterator
from functools import partial
from itertools import compress, islice
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from .._host.user_files import is_users_class, main_script
from .._values import peek
from .live_frames import Position, callers, chain_positions, is_module_level, variables

MAX_FRAMES = 300
MAX_HELD = 100
MAX_OPENED = 5000
_OUR_PRIVATE_MODULES = __name__.partition(".")[0] + "._"
_PLAIN = (str, bytes, int, float, type(None), type, ModuleType, FunctionType)


class Sighting(NamedTuple):
    name: str
    value: Any
    # Whether the user's code named it, and whether it is a variable rather than inside one.
    by_user: bool
    direct: bool
    # 0 for the script's globals and what its outermost function makes; it grows inward from there.
    depth: int = 0


def positions_around(error: BaseException | None) -> list[Position]:
    """The error's frames, then the caller's; each part outermost first, each frame once."""
    found: dict[int, Position] = {}
    for part in (list(chain_positions(error)), callers()):
        if len(part) > MAX_FRAMES:
            part = part[: MAX_FRAMES // 2] + part[-MAX_FRAMES // 2 :]
        for position in part:
            found.setdefault(id(position.frame), position)
    return list(found.values())


def script_globals(positions: list[Position]) -> list[dict[str, Any]]:
    """The globals of `__main__`, unless that is a library's launcher, then of the user's frames."""
    main = peek.attributes(sys.modules.get("__main__"))
    namespaces = {id(p.frame.f_globals): p.frame.f_globals for p in positions if p.is_user}
    is_typed_into = any(names.get("__name__") == "__main__" for names in namespaces.values())
    found = [main] if main_script() or ("__file__" not in main and is_typed_into) else []
    return found + [dict(namespace) for namespace in namespaces.values()]


def sightings(positions: list[Position]) -> list[Sighting]:
    """Variables, the user's first, followed by what they hold."""
    functions = [position for position in positions if not is_module_level(position.frame)]
    users = [position.frame for position in functions if position.is_user]
    scopes = [(variables(frame), True, depth) for depth, frame in enumerate(users)]
    scopes += [
        (namespace, True, 0 if namespace.get("__name__") == "__main__" else len(users))
        for namespace in script_globals(positions)
    ]
    scopes += [(variables(place.frame), False, 0) for place in functions if not place.is_user]
    passed_in = _parameters(users[0]) if users else ()
    found = [
        Sighting(name, value, by_user, True, depth or int(not index and name in passed_in))
        for index, (scope, by_user, depth) in enumerate(scopes)
        for name, value in scope.items()
        if type(name) is str and not _is_interpreters(name, scope) and not _is_ours(value)
    ]
    opened: set[int] = set()
    level = found
    # Two levels reach `self.models["generator"]`.
    for _ in range(2):
        inside = (held for holder in level[:MAX_OPENED] for held in _held(holder, opened))
        level = list(islice(inside, MAX_OPENED))
        found = found + level
    return found


def _parameters(frame: FrameType) -> tuple[str, ...]:
    code = frame.f_code
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _is_interpreters(name: str, scope: dict[str, Any]) -> bool:
    """A shell keeps every earlier result in `_`, `_7` and `Out`."""
    return name.startswith("__") or ("get_ipython" in scope and (name[0] == "_" or name == "Out"))


def _is_ours(value: object) -> bool:
    return peek.class_module(type(value)).startswith(_OUR_PRIVATE_MODULES)


def _held(holder: Sighting, opened: set[int]) -> Iterator[Sighting]:
    value = holder.value
    if id(value) in opened or peek.is_a(value, *_PLAIN) or peek.is_tensor(value):
        return
    opened.add(id(value))
    entries: Any
    by_user = holder.by_user
    if peek.is_a(value, dict):
        entries = list(islice(dict.items(value), MAX_HELD))
    elif peek.is_a(value, list, tuple):
        base: Any = list if peek.is_a(value, list) else tuple
        entries = enumerate(base.__getitem__(value, slice(MAX_HELD)))
    elif type(value) is MethodType:
        entries = [(holder.name, value.__self__)]
    else:
        by_user = by_user and is_users_class(type(value))
        entries = [entry for entry in peek.attributes(value).items() if entry[0] != "_modules"]
    for key, entry in entries:
        if not peek.is_a(entry, *_PLAIN) and not _is_ours(entry):
            name = f"{holder.name}_{key}" if type(key) is int else key
            name = name if type(name) is str else holder.name
            yield Sighting(name, entry, by_user, False, holder.depth)


def live_instances(cls: type) -> list[Any]:
    """Every instance in the process. This looks at every object, so it is the last resort."""
    everything = gc.get_objects()
    # `issubclass` would run a metaclass's code.
    is_subclass = partial(type.__subclasscheck__, cls)
    return list(compress(everything, map(is_subclass, map(type, everything))))
