"""Cached lists of each model's tensors, since walking the modules at every step costs too much."""

import weakref
from collections.abc import Callable
from itertools import compress
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from .._torch.modules import argument_names, own_attributes, unwrap
from .module_refs import Contents, ModuleRef, WeightlessRef
from .saved_state import Slot, StateSlots, is_state

MAX_ROOTS = 256
# Models change early if at all, so the walk is repeated at calls 1, 2, 4, ... and then rarely.
_SLOWEST_REFRESH = 128

_gradient, _is_leaf = attrgetter("grad"), attrgetter("is_leaf")


class _Newcomers:
    # How many models have begun to train.
    count = 0


def newcomers() -> int:
    return _Newcomers.count


class Inventory:
    """Refers to every module weakly, so a deleted model or a removed layer is freed as usual."""

    def __init__(self, root: nn.Module, on_death: Callable[[Any], None]) -> None:
        self.root = ModuleRef.of(root)
        self._obituary = weakref.ref(root, on_death)
        if (inner := unwrap(root)) is not root:
            self.root.inner = ModuleRef.of(inner)
        self._parameters: list[tuple[Any, str]] = []
        self.has_parameters = False
        self.state: StateSlots | None = None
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
        # Only events hold it, so it goes with the last pass that called the module.
        self._weightless: Callable[[], WeightlessRef | None] = lambda: None
        self._is_light = False
        self._newcomers_at_backward: int | None = None
        self._calls = 0
        self._next_refresh = 1

    def note_call(self, root: nn.Module) -> None:
        self._calls += 1
        self.is_fresh = self._calls >= self._next_refresh
        if self.is_fresh:
            self._next_refresh = self._calls + min(self._calls, _SLOWEST_REFRESH)
            self._refresh(root)

    def _refresh(self, root: nn.Module) -> None:
        self.argument_names = argument_names(root)
        parameters: dict[int, Slot] = {}
        buffers: list[Slot] = []
        attributes: list[Slot] = []
        for module in nn.Module.modules(root):
            plain = weakref.ref(module)
            for name, parameter in module._parameters.items():
                if parameter is not None:
                    parameters.setdefault(id(parameter), (plain, name))
            if isinstance(module, torch.jit.ScriptModule):
                continue
            owner = self.root if module is root else plain
            buffers += [(owner, name) for name in module._buffers]
            if not type(module).__module__.startswith(("torch.", "transformers.")):
                own = own_attributes(module)
                attributes += [(owner, name) for name, value in own if is_state(value)]
        self._parameters, self.has_parameters = list(parameters.values()), bool(parameters)
        state = StateSlots(buffers, attributes)
        self.state = None if state.is_empty else state
        self._is_light = not parameters and Contents(root).is_light()

    def weightless_target(self, root: nn.Module) -> Callable[[], nn.Module | None]:
        """What an event refers to a root without parameters by."""
        if not self._is_light:
            return self.root
        target = self._weightless()
        if target is None:
            target = WeightlessRef(root)
            self._weightless = weakref.ref(target)
        return target

    def survives_as_twin(self) -> bool:
        """Asked when the root is freed."""
        target = self._weightless()
        return target is not None and target.stay_if_light()

    @property
    def lasts(self) -> bool:
        """Whether it is a model, or a module that was not just built for one call."""
        return self.has_parameters or self._calls > 1

    @property
    def is_retired(self) -> bool:
        """Whether another model has begun to train since this one's last backward."""
        return self._newcomers_at_backward not in (None, _Newcomers.count)

    def gradients(self) -> list[Tensor]:
        """The gradients after a backward, noting which parameters have had one."""
        if self._newcomers_at_backward is None and self.has_parameters:
            _Newcomers.count += 1
        self._newcomers_at_backward = _Newcomers.count
        try:
            parameters = [owner()._parameters[name] for owner, name in self._parameters]
            are_leaves = all(map(_is_leaf, parameters))
        except (KeyError, AttributeError):
            # A layer is gone, or pruning has renamed a parameter, or one was set to None.
            root = self.root.original()
            self._next_refresh = 0
            parameters = [] if root is None else list(nn.Module.parameters(root))
            are_leaves = False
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


def _gradient_if_leaf(parameter: Tensor | None) -> Any:
    return parameter.grad if parameter is not None and parameter.is_leaf else None


class Inventories:
    def __init__(self, on_death: Callable[[Inventory], None]) -> None:
        self.by_id: dict[int, Inventory] = {}
        self._on_death = on_death

    def of(self, root: nn.Module) -> Inventory:
        inventory = self.by_id.get(id(root)) or self._add(root)
        inventory.note_call(root)
        return inventory

    def _add(self, root: nn.Module) -> Inventory:
        if len(self.by_id) >= MAX_ROOTS:
            self.by_id.popitem()
        key = id(root)
        inventory = self.by_id[key] = Inventory(root, lambda _: self._bury(key))
        return inventory

    def _bury(self, key: int) -> None:
        inventory = self.by_id.pop(key, None)
        if inventory is not None:
            self._on_death(inventory)

    def roots(self) -> list[nn.Module]:
        found = (inventory.root.original() for inventory in list(self.by_id.values()))
        return [root for root in found if root is not None]

    def retired_roots(self) -> list[nn.Module]:
        found = (model.root.original() for model in list(self.by_id.values()) if model.is_retired)
        return [root for root in found if root is not None]

    def starved(self, parameter: Tensor) -> bool:
        verdicts = [model.had_gradient.get(id(parameter)) for model in list(self.by_id.values())]
        return parameter.grad is None and False in verdicts and True not in verdicts
