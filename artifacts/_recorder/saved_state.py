"""What a forward may change in its model: small buffers, and state kept in attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._containment import Unavailable
from .._torch import internals, storages, trees
from .._values import peek
from .allowance import Allowance
from .objects import Notes, restored

# Larger buffers are tables and masks, which a forward does not change.
_MAX_COPIED_ELEMENTS = 2**14
# Autocast leaves these alone when it joins them.
_JOINED_TYPES = (torch.float32, torch.int64)

Owner = Callable[[], nn.Module | None]
Slot = tuple[Owner, str]

_traits = attrgetter("shape", "dtype", "device", "requires_grad")


class Saved(NamedTuple):
    """A buffer or attribute of a module, as a forward met it."""

    owner: Owner
    name: str
    value: Any
    had_graph: bool


class _Group(NamedTuple):
    """Buffers that one op copies. One op for each would be three for every BatchNorm."""

    members: list[bool]
    slots: list[Slot]
    shapes: list[torch.Size]
    size: int


class StateSlots:
    """Where one model keeps such state."""

    def __init__(self, buffers: list[Slot], attributes: list[Slot]) -> None:
        self._buffers = [slot for slot in buffers if not _is_table(_buffer_in(slot))]
        self._attributes = attributes
        self.is_empty = not (self._buffers or attributes)
        # What the buffers were like, their groups, and the positions of those in no group.
        self._plan: tuple[list[Any], list[_Group], list[int]] = ([], [], [])

    def save(self, allowance: Allowance) -> SavedState:
        state = SavedState()
        if self._buffers:
            self._save_buffers(state, allowance)
        for owner, name in self._attributes:
            module = owner()
            if module is not None and name in vars(module):
                value, had_graph = vars(module)[name], False
                if value is not None:
                    had_graph = any(t.grad_fn is not None for t in trees.flatten(value, Tensor, 2))
                    value = Notes(allowance, copies=False).of(value)
                state.attributes.append((owner, name, value, had_graph))
        return state

    def _save_buffers(self, state: SavedState, allowance: Allowance) -> None:
        buffers = list(map(_buffer_in, self._buffers))
        traits = [_traits(buffer) if _has_shape(buffer) else None for buffer in buffers]
        if traits != self._plan[0]:
            self._plan = (traits, *self._grouped(buffers))
        _, groups, singles = self._plan
        for group in groups:
            if allowance.take(group.size):
                joined = internals.joined(list(compress(buffers, group.members)))
                state.joined.append((group, joined))
        for position in singles:
            buffer = buffers[position]
            if allowance.take(buffer.numel() * buffer.element_size()):
                had_graph = buffer.grad_fn is not None
                values = (buffer.detach() if had_graph else buffer).clone()
                state.buffers.append(Saved(*self._buffers[position], values, had_graph))

    def _grouped(self, buffers: list[Any]) -> tuple[list[_Group], list[int]]:
        alike: dict[object, list[int]] = {}
        for position, buffer in enumerate(buffers):
            if _has_shape(buffer) and not _is_table(buffer):
                key = (buffer.dtype, buffer.device) if _can_join(buffer) else position
                alike.setdefault(key, []).append(position)
        groups = []
        for positions in (set(found) for found in alike.values() if len(found) > 1):
            members = [position in positions for position in range(len(buffers))]
            chosen = list(compress(buffers, members))
            slots = list(compress(self._buffers, members))
            size = sum(buffer.nbytes for buffer in chosen)
            groups.append(_Group(members, slots, [buffer.shape for buffer in chosen], size))
        return groups, [found[0] for found in alike.values() if len(found) == 1]


class SavedState:
    """That state at one call. It is taken apart again only when it is read."""

    def __init__(self) -> None:
        self.joined: list[tuple[_Group, Tensor]] = []
        self.buffers: list[Saved] = []
        self.attributes: list[tuple[Owner, str, Any, bool]] = []

    def __iter__(self) -> Iterator[Saved]:
        for group, joined in self.joined:
            with internals.without_function_modes(), internals.without_dispatch_modes():
                pieces = joined.split([shape.numel() for shape in group.shapes])
                values = list(map(Tensor.view, pieces, group.shapes))
            for (owner, name), value in zip(group.slots, values, strict=True):
                yield Saved(owner, name, value, had_graph=False)
        yield from self.buffers
        for owner, name, noted, had_graph in self.attributes:
            with suppress(Unavailable):
                value = restored(noted)
                if had_graph:
                    value = trees.replace(value, Tensor, Tensor.detach, 2)
                yield Saved(owner, name, value, had_graph)


def is_state(value: Any) -> bool:
    """Hidden states, which start as None or tensors, and generators."""
    if value is None or peek.is_a(value, Tensor, torch.Generator):
        return True
    return type(value) in (tuple, list) and 0 < len(trees.flatten(value, Tensor, 2)) <= 64


def _buffer_in(slot: Slot) -> Any:
    module = slot[0]()
    return None if module is None else module._buffers.get(slot[1])


def _has_shape(buffer: Any) -> bool:
    return type(buffer) is Tensor and not buffer.is_nested


def _is_table(buffer: Any) -> bool:
    return _has_shape(buffer) and bool(buffer.numel() > _MAX_COPIED_ELEMENTS)


def _can_join(buffer: Tensor) -> bool:
    is_usual = buffer.dtype in _JOINED_TYPES and not buffer.requires_grad
    return is_usual and storages.is_plain(buffer) and buffer.is_contiguous()
