"""Looks at an object without running any of its code.

`isinstance`, `getattr` and `vars` all run properties, `__getattr__` hooks and lazy imports. These
read the type and the instance's storage directly.
"""

import sys
from contextlib import suppress
from types import GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any


def _of_class(cls: type, field: str) -> Any:
    """A field of the class itself, past any metaclass."""
    return type.__dict__[field].__get__(cls)


def class_name(cls: type) -> str:
    return str(_of_class(cls, "__name__"))


def class_module(cls: type) -> str:
    with suppress(AttributeError):
        module = _of_class(cls, "__module__")
        if type(module) is str:
            return module
    return ""


def type_name(value: object) -> str:
    return class_name(type(value))


def lineage(cls: type) -> tuple[type, ...]:
    return tuple(_of_class(cls, "__mro__"))


def class_namespace(cls: type) -> dict[str, Any]:
    return dict(_of_class(cls, "__dict__"))


def class_attribute(cls: type, name: str) -> Any:
    """The attribute as the class or a base defines it, unbound; None if there is none."""
    for base in lineage(cls):
        namespace = _of_class(base, "__dict__")
        if name in namespace:
            return namespace[name]
    return None


def is_a(value: object, *classes: type) -> bool:
    """`isinstance` for concrete classes, blind to a `__class__` that lies or raises."""
    return issubclass(type(value), classes)


def inherits(value: object, package: str, *names: str) -> bool:
    """Whether the value's class descends from one of a package's, which need not be imported."""
    return package in sys.modules and any(
        class_name(base) in names and class_module(base).partition(".")[0] == package
        for base in lineage(type(value))
    )


def namespace(value: object) -> dict[Any, Any]:
    """Its `__dict__` itself. That may be a subclass of dict, so read it with dict's own methods."""
    if type(value) is ModuleType:  # An export looks at thousands of them, several times.
        return vars(value)
    storage = class_attribute(type(value), "__dict__")
    if is_a(storage, GetSetDescriptorType, MemberDescriptorType):
        with suppress(AttributeError, TypeError):
            stored: dict[Any, Any] = storage.__get__(value)
            if is_a(stored, dict):
                return stored
    return {}


def attribute(value: object, name: str) -> Any:
    """One entry of the instance's `__dict__`, or None, without the cost of copying the rest."""
    return dict.get(namespace(value), name)


def attributes(value: object) -> dict[str, Any]:
    """What the instance stores in its `__dict__` and its slots."""
    found = {k: v for k, v in list(dict.items(namespace(value))) if type(k) is str}
    for base in lineage(type(value)):
        defined = _of_class(base, "__dict__")
        if "__slots__" in defined:
            for name, slot in list(defined.items()):
                if type(slot) is MemberDescriptorType:
                    with suppress(AttributeError, TypeError):
                        found.setdefault(name, slot.__get__(value))
    return found


def _is_library_instance(value: object, module: str, name: str) -> bool:
    # A user's own `torch.py`, or an import that failed half-way, has no such class.
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and is_a(value, cls)


def is_tensor(value: object) -> bool:
    return _is_library_instance(value, "torch", "Tensor")


def is_module(value: object) -> bool:
    return _is_library_instance(value, "torch.nn", "Module")


def is_optimizer(value: object) -> bool:
    return _is_library_instance(value, "torch.optim", "Optimizer")


def is_ndarray(value: object) -> bool:
    return _is_library_instance(value, "numpy", "ndarray")


def is_numpy_scalar(value: object) -> bool:
    return _is_library_instance(value, "numpy", "generic")
