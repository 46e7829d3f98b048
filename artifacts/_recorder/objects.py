"""How a pass remembers an argument that is neither a tensor nor a container.

The object itself is never held, since it may be or become any size. It is referred to weakly, and
its parts are noted so that an equal one can be built if the user has freed it.
"""

from __future__ import annotations

import copy
import enum
import functools
import sys
from collections import deque
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import ref

import numpy as np
import torch
from torch import Tensor, nn

from .._containment import Unavailable
from .._torch import trees
from .._torch.internals import nothing
from .._values import peek
from .allowance import MAX_LIGHT_BYTES, Allowance
from .held import Held
from .module_refs import Contents, ModuleRef
from .weighing import light_size

# Of no size to speak of, and unable to reach anything.
CONSTANTS = frozenset(
    {int, float, bool, complex, range, type(None), type(...)}
    | {torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size}
)
_SHARED = (type, enum.Enum, ModuleType, np.number, np.bool_, np.dtype)
_MAX_PARTS = 256
_MAX_DEPTH = 8
LONG_TEXT = 4096

Build = Callable[[Any], Any]


class Kept:
    """Stands for an object among an event's arguments."""

    def __init__(self, value: object) -> None:
        self._kind = peek.type_name(value)
        self.live: Callable[[], Any] = _weakly(value)
        self.build: Build | None = None
        self.parts: Any = None
        # Then the parts tell how the call met it, where the live one may have moved on.
        self.has_data = False

    def value(self) -> Any:
        """Raises `Unavailable` if it is gone."""
        live = self.live()
        if self.build is not None and (live is None or self.has_data):
            try:
                return self.build(restored(self.parts))
            except Unavailable:
                if live is None:
                    raise
        if live is None:
            raise Unavailable(f"the {self._kind} that the step was given no longer exists")
        return live

    def pin(self, allowance: Allowance) -> None:
        """Note the parts of what was left to the user."""
        live = self.live()
        if self.build is None and live is not None and not peek.is_a(live, nn.Module):
            Notes(allowance).take_apart(self, live, _MAX_DEPTH)
            self.has_data = False


def restored(noted: Any) -> Any:
    """What `Notes.of` was given, or its equal."""
    return trees.replace(noted, (Held, Kept), _restored, _MAX_DEPTH + 1)


def _restored(part: Held | Kept) -> Any:
    if isinstance(part, Kept):
        return part.value()
    values = part.on_its_device()
    is_detached = part.requires_grad and not values.requires_grad
    return values.detach().requires_grad_() if is_detached else values


class Notes:
    """Takes one value apart, with a bound on the work and within the cap."""

    def __init__(self, allowance: Allowance, *, copies: bool = True) -> None:
        self._allowance = allowance
        self._copies = copies
        self._parts_left = _MAX_PARTS
        self._data_count = 0
        # All that `pin` may have work on.
        self.made: list[Held | Kept] = []

    def of(self, value: Any, depth: int = _MAX_DEPTH) -> Any:
        kind = type(value)
        if kind in CONSTANTS or peek.is_a(value, *_SHARED):
            return value
        if peek.is_a(value, str, bytes) and self._fits_as_text(value):
            return value
        self._parts_left -= 1
        if peek.is_a(value, Tensor):
            self._data_count += 1
            self.made.append(held := Held(value, self._allowance, self._copies))
            return held
        has_room = depth > 0 and self._parts_left > 0
        if has_room and (pairs := items_of(value)) is not None:
            return trees.rebuild(value, {key: self.of(item, depth - 1) for key, item in pairs})
        self.made.append(kept := Kept(value))
        if peek.is_a(value, nn.Module):
            kept.live = ModuleRef.of(value)
        if has_room and (kept.live is nothing or not self._is_regular(value)):
            self.take_apart(kept, value, depth)
        return kept

    def _fits_as_text(self, text: str | bytes) -> bool:
        return len(text) < LONG_TEXT or self._allowance.take(len(text))

    def _is_regular(self, value: object) -> bool:
        return not peek.is_a(value, torch.Generator) and self._allowance.is_regular(value)

    def take_apart(self, kept: Kept, value: Any, depth: int) -> None:
        data_before = self._data_count
        found = _parts_of(value)
        if found is not None:
            kept.build, parts = found
            kept.parts = {key: self.of(part, depth - 1) for key, part in parts.items()}
            # Those who call it may compare it, or share its cells.
            kept.has_data = self._data_count > data_before and not callable(value)
        elif (duplicate := self._copy_of(value)) is not None:
            self._data_count += 1
            kept.build, kept.has_data = lambda _: duplicate, True
        elif kept.live is nothing or peek.is_a(value, nn.Module):
            self._hold_if_light(kept, value)

    def _copy_of(self, value: Any) -> Any:
        """For data that cannot be taken apart: an array, a generator, or a long list of numbers."""
        if type(value) is torch.Generator:
            return torch.Generator(value.device).set_state(value.get_state())
        if type(value) is np.ndarray and not value.dtype.hasobject:
            fits = value.nbytes <= MAX_LIGHT_BYTES and self._allowance.take(value.nbytes)
            return value.copy(order="K") if fits else None
        if type(value) in (list, tuple, set, frozenset, deque, dict):
            items = (*value, *value.values()) if type(value) is dict else value
            if trees.ATOMS.issuperset(map(type, items)):
                size = sys.getsizeof(value) + sum(map(sys.getsizeof, items))
                return copy.copy(value) if self._allowance.take(size) else None
        return None

    def _hold_if_light(self, kept: Kept, value: Any) -> None:
        """For what allows no weak reference, and for an activation that was built for the call."""
        size = light_size(value)
        if size is not None and self._allowance.take(size):
            held = Contents(value).twin() if peek.is_a(value, nn.Module) else value
            if held is not None:
                kept.build = lambda _: held


def items_of(value: Any) -> Any:
    """As `trees.children`, but not for a container whose copy would run a finalizer."""
    pairs = trees.children(value)
    kind = type(value)
    if pairs is None or kind is tuple or kind is list or kind is dict:
        return pairs
    return None if hasattr(kind, "__del__") else pairs


def _weakly(value: object) -> Callable[[], Any]:
    try:
        return ref(value)
    except TypeError:
        return nothing


def _parts_of(value: Any) -> tuple[Build, dict[str, Any]] | None:
    """Its parts by name, and the function that makes an equal object of them."""
    kind = type(value)
    if kind is slice:
        return _slice, {"start": value.start, "stop": value.stop, "step": value.step}
    if kind is MethodType:
        return _method, {"function": value.__func__, "owner": value.__self__}
    if kind is functools.partial:
        return _partial, {"function": value.func, "args": value.args, "keywords": value.keywords}
    if kind is deque and len(value) < _MAX_PARTS:
        return _deque, {"items": list(value), "limit": value.maxlen}
    if kind is FunctionType:
        return _parts_of_function(value)
    is_plain = peek.class_attribute(kind, "__new__") is object.__new__
    if not is_plain or peek.is_a(value, nn.Module) or peek.class_attribute(kind, "__del__"):
        return None
    attributes = peek.attributes(value)
    return (
        (functools.partial(_instance, kind), attributes) if len(attributes) < _MAX_PARTS else None
    )


def _slice(parts: dict[str, Any]) -> slice:
    return slice(parts["start"], parts["stop"], parts["step"])


def _deque(parts: dict[str, Any]) -> deque[Any]:
    return deque(parts["items"], parts["limit"])


def _method(parts: dict[str, Any]) -> MethodType:
    return MethodType(parts["function"], parts["owner"])


def _partial(parts: dict[str, Any]) -> Any:
    return functools.partial(parts["function"], *parts["args"], **parts["keywords"])


def _instance(kind: type, parts: dict[str, Any]) -> Any:
    instance: Any = object.__new__(kind)
    for name, part in parts.items():
        object.__setattr__(instance, name, part)
    return instance


def _parts_of_function(function: FunctionType) -> tuple[Build, dict[str, Any]] | None:
    code, namespace = function.__code__, function.__globals__
    try:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A variable that has no value yet.
        return None

    def build(parts: dict[str, Any]) -> FunctionType:
        closure = tuple(map(CellType, parts["cells"]))
        twin = FunctionType(code, namespace, None, parts["defaults"], closure)
        twin.__kwdefaults__ = parts["keywords"]
        return twin

    defaults, keywords = function.__defaults__, function.__kwdefaults__
    return build, {"cells": cells, "defaults": defaults, "keywords": keywords}
