"""Finds copies of the trained weights among the script's variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...._host.frames import variables
from ...._torch.modules import own_attributes
from ...._values import peek
from .script_variables import user_frames
from .update_sizes import LOW_PRECISION, exact_sample, some_of

_MAX_OBJECTS = 600
_MAX_DEPTH = 5
_MAX_ITEMS = 4000
_FEW_ITEMS = 16
_MAX_COPIES = 4
_ATOMS = frozenset({int, float, bool, str, bytes, type(None), FunctionType, MethodType, ModuleType})


class Copy(NamedTuple):
    """Holds the user's tensors, so it must not be kept."""

    name: str
    # Each tensor of the copy, with the trained one that it stands for.
    pairs: list[tuple[Tensor, Tensor]]
    # The code or class that may have assigned it, and the name under which.
    assigned: tuple[CodeType | type, str]


class _Found(NamedTuple):
    value: Any
    name: str
    assigned: tuple[CodeType | type, str]
    depth: int


def copies_of(
    weights: Sequence[Tensor],
    frame: FrameType | None,
    dtypes: Sequence[torch.dtype] = LOW_PRECISION,
) -> list[Copy]:
    trained, copies = set(map(id, weights)), {}
    for found in _reachable(frame):
        tensors = [
            tensor
            for tensor in _tensors_of(found.value)
            if tensor.dtype in dtypes and id(tensor) not in trained and not tensor.is_nested
        ]
        if tensors and (pairs := _paired(tensors, weights)):
            # The innermost holder of the same tensors names them best.
            copies[id(pairs[0][0])] = Copy(found.name, pairs, found.assigned)
    return list(copies.values())[:_MAX_COPIES]


def is_cast_of_another(copy: Copy, weights: Sequence[Tensor], frame: FrameType | None) -> bool:
    """Whether the script keeps the same values in float32 too."""
    low, weight = copy.pairs[0]
    own = exact_sample(low)
    for other in copies_of(weights, frame, [torch.float32]):
        for exact in (exact_sample(tensor) for tensor, of in other.pairs if of is weight):
            cast = None if exact is None else exact.float().to(low.dtype).double()
            if own is not None and cast is not None and torch.equal(cast, own):
                return True
    return False


def _reachable(frame: FrameType | None) -> Iterator[_Found]:
    waiting = [
        _Found(value, name, (one.f_code, name), 0)
        for one in user_frames(frame)
        for name, value in variables(one).items()
        if type(value) not in _ATOMS and not name.startswith("__")
    ]
    seen = set()
    for found in islice(waiting, _MAX_OBJECTS):
        if id(found.value) not in seen and not peek.is_a(found.value, type, Tensor):
            seen.add(id(found.value))
            yield found
            if found.depth < _MAX_DEPTH and len(waiting) < _MAX_OBJECTS:
                waiting.extend(_parts(found))


def _parts(found: _Found) -> Iterator[_Found]:
    value, depth = found.value, found.depth + 1
    if peek.is_a(value, dict, list, tuple):
        for key, item in islice(_items(value), _FEW_ITEMS):
            if type(item) not in _ATOMS and type(key) in (int, str):
                yield _Found(item, f"{found.name}[{key!r}]", found.assigned, depth)
        return
    is_stock = peek.class_module(type(value)).startswith(("torch.", "numpy", "artifacts."))
    if is_stock or peek.is_a(value, torch.optim.Optimizer):
        return
    if peek.is_a(value, nn.Module):
        parts = [*own_attributes(value), *islice(value.named_children(), _FEW_ITEMS)]
    else:
        parts = list(peek.attributes(value).items())
    for name, part in parts:
        if type(part) not in _ATOMS and not peek.is_a(part, Tensor):
            yield _Found(part, f"{found.name}.{name}", (type(value), name), depth)


def _items(value: Any) -> Iterator[tuple[Any, Any]]:
    """Without running a subclass's code."""
    if peek.is_a(value, dict):
        return iter(list(islice(dict.items(value), _MAX_ITEMS)))
    kind: Any = list if peek.is_a(value, list) else tuple
    return enumerate(list(islice(kind.__iter__(value), _MAX_ITEMS)))


def _tensors_of(value: Any) -> list[Tensor]:
    if peek.is_a(value, nn.Module) and "_modules" in peek.namespace(value):
        tensors = [*nn.Module.parameters(value), *nn.Module.buffers(value)]
    elif peek.is_a(value, dict, list, tuple):
        tensors = [item for _, item in _items(value) if peek.is_a(item, Tensor)]
    else:
        return []
    return [tensor for tensor in tensors if not nn.parameter.is_lazy(tensor)]


def _paired(tensors: list[Tensor], weights: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """In order, for each shape of which both sides have equally many."""
    sides: dict[torch.Size, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
    for side, members in enumerate((tensors, weights)):
        for tensor in members:
            if not nn.parameter.is_lazy(tensor):
                sides[tensor.shape][side].append(tensor)
    alike = (
        zip(own, trained, strict=True)
        for own, trained in sides.values()
        if len(own) == len(trained)
    )
    return list(some_of([pair for pairs in alike for pair in pairs]))
