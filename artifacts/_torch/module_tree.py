"""Walks a model's modules and tensors without running any of the user's code."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .._records.parameters import TensorKind
from .modules import clean_name, join, unwrap


@dataclass(frozen=True)
class Place:
    """A module under one of its names. A shared module has several places."""

    path: str
    module: nn.Module
    depth: int


@dataclass(frozen=True)
class Member:
    """A module's own parameter or buffer. Equal `identity` means the same tensor."""

    name: str
    kind: TensorKind
    tensor: torch.Tensor
    identity: Hashable
    persistent: bool = True


def walk(model: nn.Module) -> Iterator[Place]:
    """Pre-order, without wrappers such as DDP, and without links back to an ancestor."""
    pending = [Place("", _inside_wrappers(model), 0)]
    ancestors: list[int] = []
    while pending:
        place = pending.pop()
        del ancestors[place.depth :]
        if id(place.module) in ancestors:
            continue
        ancestors.append(id(place.module))
        yield place
        # named_children() would drop the second name of a shared module.
        children = [
            Place(join(place.path, name), _inside_wrappers(child), place.depth + 1)
            for name, child in _registry(place.module, "_modules")
        ]
        pending.extend(reversed(children))


def members(module: nn.Module) -> Iterator[Member]:
    for name, parameter in _registry(module, "_parameters"):
        yield Member(name, "parameter", parameter, id(parameter))
    for name, weight in _packed_weights(module):
        yield Member(name, "parameter", weight, (id(module), name))
    transient = vars(module).get("_non_persistent_buffers_set", ())
    for name, buffer in _registry(module, "_buffers"):
        yield Member(name, "buffer", buffer, id(buffer), persistent=name not in transient)


def type_name(module: nn.Module) -> str:
    if isinstance(module, torch.jit.ScriptModule):
        return str(module.original_name)
    return type(module).__name__


def _inside_wrappers(module: nn.Module) -> nn.Module:
    module = unwrap(module)
    wrapped = [child for name, child in _registry(module, "_modules") if not clean_name(name)]
    return _inside_wrappers(wrapped[0]) if wrapped else module


def _registry(module: nn.Module, attribute: str) -> list[tuple[str, Any]]:
    """A module whose `__init__` failed early has no registries yet."""
    entries = vars(module).get(attribute, {}).items()
    return [(name, value) for name, value in entries if value is not None]


def _packed_weights(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Quantized layers keep their weights in packed form, where `parameters()` does not look."""
    for getter in ("weight", "bias", "get_weight", "get_bias"):
        method = getattr(type(module), getter, None)
        if not callable(method) or not method.__module__.startswith("torch.ao.nn."):
            continue
        try:
            unpacked = method(module)
        except (AttributeError, RuntimeError, NotImplementedError):
            continue  # half built, or packed by an engine that cannot unpack
        named = unpacked if isinstance(unpacked, dict) else {getter: unpacked}
        yield from ((name, t) for name, t in named.items() if isinstance(t, torch.Tensor))
