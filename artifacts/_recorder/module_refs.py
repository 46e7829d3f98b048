"""Weak references to modules, and twins that stand in for a module once it has been freed."""

from __future__ import annotations

import weakref

from torch import nn

from .._values import peek
from .weighing import light_size, size_reached


class ModuleRef:
    """Gives the module while it lives, and then its twin, if it has been given one."""

    twin: nn.Module | None = None
    # For a wrapper such as DDP, whose module may outlive it.
    inner: ModuleRef | None = None

    def __init__(self, module: nn.Module) -> None:
        self.original = _Backlink(module)
        self.original.owner = weakref.ref(self)

    def __call__(self) -> nn.Module | None:
        module = self.original()
        if module is not None:
            return module
        return self.twin if self.inner is None else self.inner()

    @classmethod
    def of(cls, module: nn.Module) -> ModuleRef:
        """All who refer to one module share one of these, and so its twin."""
        for known in weakref.getweakrefs(module):
            if type(known) is _Backlink and (found := known.owner()) is not None:
                return found
        return cls(module)


class _Backlink(weakref.ref[nn.Module]):
    owner: weakref.ref[ModuleRef]


class Contents:
    """A module's class and live attributes. While the module lives, they keep nothing else."""

    def __init__(self, module: nn.Module) -> None:
        self._class = type(module)
        self._attributes = vars(module)

    def is_light(self) -> bool:
        return light_size(self._attributes) is not None

    def size(self, most_bytes: int, most_objects: int) -> int | None:
        return size_reached(self._attributes, most_bytes, most_objects)

    def twin(self) -> nn.Module | None:
        if peek.class_attribute(self._class, "__del__") is not None:
            return None
        twin: nn.Module = object.__new__(self._class)
        object.__setattr__(twin, "__dict__", self._attributes)
        return twin


class WeightlessRef:
    """For a module without parameters: a criterion built for one call must outlive that call."""

    def __init__(self, module: nn.Module) -> None:
        self._module = weakref.ref(module)
        self._contents: Contents | None = Contents(module)
        self._twin: nn.Module | None = None

    def __call__(self) -> nn.Module | None:
        module = self._module()
        if module is not None:
            return module
        if self._twin is None and self._contents is not None:
            self._twin = self._contents.twin()
        return self._twin

    def stay_if_light(self) -> bool:
        """Buffers, a frozen TorchScript network or a memory bank are no parameters, but weigh."""
        if self._contents is not None and not self._contents.is_light():
            self._contents = None
        return self._contents is not None
