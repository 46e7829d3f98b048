"""Cached lists of each model's tensors, since walking the modules at every step costs too much."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._values import peek
from . import trees
from .modules import own_attributes, unwrap

MAX_ROOTS = 256
# Models change early if at all, so the walk is repeated at calls 1, 2, 4, ... and then rarely.
_SLOWEST_REFRESH = 128
# Larger buffers are tables and masks, which a forward does not change.
_MAX_COPIED_BUFFER_ELEMENTS = 2**14

Slot = tuple[dict[str, Any], str]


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
        self.parameters: list[Slot] = []
        self.buffers: list[tuple[weakref.ref[nn.Module], str]] = []
        self.attributes: list[tuple[weakref.ref[nn.Module], str]] = []
        self.argument_names: tuple[str, ...] = ()
        # Python's and NumPy's generators cost a third of a small step to copy. So they are copied
        # at the calls that refresh this list, and at every call once a forward has drawn from them.
        self.draws_beyond_torch = False
        self.is_fresh = False
        # id(parameter) -> whether any backward so far gave it a gradient.
        self.had_gradient: dict[int, bool] = {}
        self._gradient_count = -1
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
        self.parameters, self.buffers, self.attributes = [], [], []
        self._gradient_count = -1
        seen: set[int] = set()
        for module in modules:
            for name, parameter in module._parameters.items():
                if parameter is not None and id(parameter) not in seen:
                    seen.add(id(parameter))
                    self.parameters.append((module._parameters, name))
            if isinstance(module, torch.jit.ScriptModule):
                continue
            owner = weakref.ref(module)
            self.buffers += [(owner, name) for name in module._buffers]
            if not type(module).__module__.startswith(("torch.", "transformers.")):
                self.attributes += [
                    (owner, name) for name, value in own_attributes(module) if _is_state(value)
                ]

    @property
    def lasts(self) -> bool:
        """Whether it is a model, or a module that was not just built for one call."""
        return bool(self.parameters) or self._calls > 1

    def live_parameters(self) -> list[Tensor]:
        try:
            return [found for table, name in self.parameters if (found := table[name]) is not None]
        except KeyError:
            # Pruning and parametrization rename parameters.
            root = self.root()
            self._next_refresh = 0
            return [] if root is None else list(root.parameters())

    def gradients(self) -> list[Tensor]:
        """The gradients after a backward, noting which parameters have had one."""
        parameters = self.live_parameters()
        found = [grad for each in parameters if each.is_leaf and (grad := each.grad) is not None]
        if len(found) != self._gradient_count or len(found) < len(parameters):
            self._gradient_count = len(found)
            known = self.had_gradient
            self.had_gradient = {
                id(each): known.get(id(each)) or not each.is_leaf or each.grad is not None
                for each in parameters
            }
        return found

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


def _detached(tensor: Tensor) -> Tensor:
    return tensor if tensor.grad_fn is None else tensor.detach()


def _is_state(value: Any) -> bool:
    """Hidden states, which start as None or tensors, and generators."""
    if value is None or peek.is_a(value, Tensor, torch.Generator):
        return True
    return type(value) in (tuple, list) and 0 < len(trees.flatten(value, Tensor, 2)) <= 64


def argument_names(module: nn.Module) -> tuple[str, ...]:
    """The names of forward's positional parameters."""
    forward = next(
        vars(kind)["forward"] for kind in type(unwrap(module)).__mro__ if "forward" in vars(kind)
    )
    for _ in range(8):
        forward = getattr(forward, "__wrapped__", forward)
    code = getattr(forward, "__code__", None)
    return () if code is None else tuple(code.co_varnames[1 : code.co_argcount])


class Inventories:
    def __init__(self, on_death: Callable[[Inventory], None]) -> None:
        self._by_id: dict[int, Inventory] = {}
        self._on_death = on_death

    def of(self, root: nn.Module) -> Inventory:
        key = id(root)
        inventory = self._by_id.get(key)
        if inventory is None:
            if len(self._by_id) >= MAX_ROOTS:
                self._by_id.popitem()
            inventory = self._by_id[key] = Inventory(root, lambda _: self._bury(key))
        inventory.note_call(root)
        return inventory

    def _bury(self, key: int) -> None:
        inventory = self._by_id.pop(key, None)
        if inventory is not None and inventory.parameters:
            inventory.parameters = []
            self._on_death(inventory)

    @property
    def is_empty(self) -> bool:
        return not self._by_id

    def roots(self) -> list[nn.Module]:
        found = (inventory.root() for inventory in list(self._by_id.values()))
        return [root for root in found if root is not None]

    def starved(self, parameter: Tensor) -> bool:
        verdicts = [each.had_gradient.get(id(parameter)) for each in list(self._by_id.values())]
        return parameter.grad is None and False in verdicts and True not in verdicts
