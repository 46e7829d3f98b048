"""Cached lists of each model's tensors, since walking the modules at every step costs too much."""

import weakref
from collections.abc import Callable
from itertools import compress
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._torch import trees
from .._torch.modules import argument_names, own_attributes
from .._values import peek

MAX_ROOTS = 256
# Models change early if at all, so the walk is repeated at calls 1, 2, 4, ... and then rarely.
_SLOWEST_REFRESH = 128
# Larger buffers are tables and masks, which a forward does not change.
_MAX_COPIED_BUFFER_ELEMENTS = 2**14

_gradient, _is_leaf = attrgetter("grad"), attrgetter("is_leaf")


class Saved(NamedTuple):
    """A buffer or attribute of a module, as a forward met it."""

    owner: weakref.ref[nn.Module]
    name: str
    value: Any
    had_graph: bool


class Inventory:
    """Holds the modules' tables, not the modules, so a deleted model is freed as usual."""

    def __init__(self, root: nn.Module, on_death: Callable[[Any], None]) -> None:
        self.root = weakref.ref(root, on_death)
        # Parameter i is `_tables[i][_names[i]]`: two lists, so that `map` can walk them in C.
        self._tables: list[dict[str, Any]] = []
        self._names: list[str] = []
        self.has_parameters = False
        self.buffers: list[tuple[weakref.ref[nn.Module], str]] = []
        self.attributes: list[tuple[weakref.ref[nn.Module], str]] = []
        self.argument_names: tuple[str, ...] = ()
        # Python's and NumPy's generators cost a third of a small step to copy. So they are copied
        # at the calls that refresh this list, and at every call once a forward has drawn from them.
        self.draws_beyond_torch = False
        self.is_fresh = False
        # id(parameter) -> whether any backward so far gave it a gradient.
        self.had_gradient: dict[int, bool] = {}
        # Each parameter's id, then the type of each one's gradient, at the last backward.
        self._gradient_pattern: list[object] = []
        self._has_gradient: list[bool] = []
        self._calls = 0
        self._next_refresh = 1

    def note_call(self, root: nn.Module) -> None:
        self._calls += 1
        self.is_fresh = self._calls >= self._next_refresh
        if self.is_fresh:
            self._next_refresh = self._calls + min(self._calls, _SLOWEST_REFRESH)
            self._refresh(root)

    def _refresh(self, root: nn.Module) -> None:
        modules = list(root.modules())
        self.argument_names = argument_names(root)
        self.drop_parameters()
        self.buffers, self.attributes = [], []
        seen: set[int] = set()
        for module in modules:
            for name, parameter in module._parameters.items():
                if parameter is not None and id(parameter) not in seen:
                    seen.add(id(parameter))
                    self._tables.append(module._parameters)
                    self._names.append(name)
                    self.has_parameters = True
            if isinstance(module, torch.jit.ScriptModule):
                continue
            owner = weakref.ref(module)
            self.buffers += [(owner, name) for name in module._buffers]
            if not type(module).__module__.startswith(("torch.", "transformers.")):
                self.attributes += [
                    (owner, name) for name, value in own_attributes(module) if _is_state(value)
                ]

    def drop_parameters(self) -> None:
        self._tables, self._names, self.has_parameters = [], [], False

    @property
    def lasts(self) -> bool:
        """Whether it is a model, or a module that was not just built for one call."""
        return self.has_parameters or self._calls > 1

    def gradients(self) -> list[Tensor]:
        """The gradients after a backward, noting which parameters have had one."""
        try:
            parameters = list(map(getitem, self._tables, self._names))
            are_leaves = all(map(_is_leaf, parameters))
        except (KeyError, AttributeError):
            # Pruning and parametrization rename parameters, and one may be set to None.
            root = self.root()
            self._next_refresh = 0
            parameters, are_leaves = [] if root is None else list(root.parameters()), False
        # Reading the gradient of any other tensor than a leaf warns.
        found = list(map(_gradient if are_leaves else _gradient_if_leaf, parameters))
        pattern = [*map(id, parameters), *map(type, found)]
        if pattern != self._gradient_pattern:
            self._gradient_pattern = pattern
            self._note_gradients(parameters, found)
        return list(compress(found, self._has_gradient))

    def _note_gradients(self, parameters: list[Any], found: list[Tensor | None]) -> None:
        self._has_gradient = [gradient is not None for gradient in found]
        known = self.had_gradient
        self.had_gradient = {
            id(weight): has_one
            or known.get(id(weight))
            or (weight is not None and not weight.is_leaf)
            for weight, has_one in zip(parameters, self._has_gradient, strict=True)
        }

    def state(self) -> list[Saved]:
        """Copies of what a forward may change: small buffers, and state kept in attributes."""
        saved = []
        for owner, name in self.buffers:
            module = owner()
            buffer = None if module is None else module._buffers.get(name)
            if type(buffer) is Tensor and buffer.numel() <= _MAX_COPIED_BUFFER_ELEMENTS:
                had_graph = buffer.grad_fn is not None
                saved.append(Saved(owner, name, _detached(buffer).clone(), had_graph))
        for owner, name in self.attributes:
            module = owner()
            if module is not None and name in vars(module):
                value = vars(module)[name]
                if isinstance(value, torch.Generator):
                    value = torch.Generator(value.device).set_state(value.get_state())
                had_graph = any(t.grad_fn is not None for t in trees.flatten(value, Tensor, 2))
                saved.append(
                    Saved(owner, name, trees.replace(value, Tensor, _detached, 2), had_graph)
                )
        return saved


def _gradient_if_leaf(parameter: Tensor | None) -> Any:
    return parameter.grad if parameter is not None and parameter.is_leaf else None


def _detached(tensor: Tensor) -> Tensor:
    return tensor if tensor.grad_fn is None else tensor.detach()


def _is_state(value: Any) -> bool:
    """Hidden states, which start as None or tensors, and generators."""
    if value is None or peek.is_a(value, Tensor, torch.Generator):
        return True
    return type(value) in (tuple, list) and 0 < len(trees.flatten(value, Tensor, 2)) <= 64


class Inventories:
    def __init__(self, on_death: Callable[[Inventory], None]) -> None:
        self.by_id: dict[int, Inventory] = {}
        self._on_death = on_death

    def of(self, root: nn.Module) -> Inventory:
        key = id(root)
        inventory = self.by_id.get(key)
        if inventory is None:
            if len(self.by_id) >= MAX_ROOTS:
                self.by_id.popitem()
            inventory = self.by_id[key] = Inventory(root, lambda _: self._bury(key))
        inventory.note_call(root)
        return inventory

    def _bury(self, key: int) -> None:
        inventory = self.by_id.pop(key, None)
        if inventory is not None and inventory.has_parameters:
            inventory.drop_parameters()
            self._on_death(inventory)

    def roots(self) -> list[nn.Module]:
        found = (inventory.root() for inventory in list(self.by_id.values()))
        return [root for root in found if root is not None]

    def starved(self, parameter: Tensor) -> bool:
        verdicts = [model.had_gradient.get(id(parameter)) for model in list(self.by_id.values())]
        return parameter.grad is None and False in verdicts and True not in verdicts
