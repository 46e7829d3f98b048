"""Python source for torch functions and for the values among their arguments."""

import inspect
import math
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._containment import Unavailable
from .._playback.instructions import Data
from .._playback.tape import Call, Value
from .stock_modules import StockModule

DEVICE = "DEVICE"
_NAMESPACES = {
    "torch": "torch",
    "F": "torch.nn.functional",
    "torch.linalg": "torch.linalg",
    "torch.fft": "torch.fft",
    "torch.special": "torch.special",
    "torch.sparse": "torch.sparse",
    "torch.autograd": "torch.autograd",
    "torch.nn.init": "torch.nn.init",
    "torch._C._nn": "torch._C._nn",
}
_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "matmul": "@",
    "pow": "**",
    "floordiv": "//",
    "remainder": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_REFLECTED = {"rsub": "-", "rdiv": "/", "rpow": "**", "rmatmul": "@", "rfloordiv": "//"}
_AUGMENTED = {"add_": "+=", "sub_": "-=", "mul_": "*=", "div_": "/="}
_UNARY = {"neg": "-", "invert": "~"}
_BUILT_IN = {"__bool__": "bool", "__int__": "int", "__float__": "float", "__len__": "len"}
_TORCH_LIBRARIES = ("aten", "prims", "quantized")
_ACCELERATORS = ("cuda", "mps", "xpu", "xla", "hpu", "mtia")


def is_accelerator(device: torch.device | str) -> bool:
    return str(device).partition(":")[0] in _ACCELERATORS


def text(string: str) -> str:
    """A string literal. Whatever the string holds, it stays data."""
    literal = ascii(str(string))
    return literal if '"' in literal or "'" in string else f'"{literal[1:-1]}"'


def number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


class Expressions:
    def __init__(self, name_of: Callable[[Value], str], generator: Callable[[Call], str]) -> None:
        self._name_of = name_of
        self._generator = generator
        self._call: Call | None = None

    def of_call(self, call: Call, *, may_rebind: bool) -> str:
        """An expression, or a statement for a call that only writes."""
        self._call = call
        func = call.func
        if isinstance(func, StockModule):
            return f"{self._construction(func)}({self._arguments(call.args, call.kwargs)})"
        if is_method(func) and call.args:
            return self._method(call, may_rebind)
        kwargs = without_defaults(func, call.kwargs)
        return f"{_function(func, call.name)}({self._arguments(call.args, kwargs)})"

    def _method(self, call: Call, may_rebind: bool) -> str:
        name, (first, *rest) = call.func.__name__, call.args
        owner = self.literal(first)
        if name in ("__get__", "__set__"):
            return f"{owner}.{call.name}" + (f" = {self.literal(rest[0])}" if rest else "")
        if name == "__getitem__":
            return f"{owner}[{self._subscript(rest[0])}]"
        if name == "__setitem__":
            return f"{owner}[{self._subscript(rest[0])}] = {self.literal(rest[1])}"
        if name in _BUILT_IN:
            return f"{_BUILT_IN[name]}({owner})"
        if name in _ACCELERATORS:
            return f"{owner}.to({DEVICE})"
        if not call.kwargs and (written := self._operator(call.name, owner, rest, may_rebind)):
            return written
        return f"{owner}.{name}({self._arguments(rest, without_defaults(call.func, call.kwargs))})"

    def _operator(self, name: str, owner: str, rest: list[Any], may_rebind: bool) -> str | None:
        if not rest and name in _UNARY:
            return f"{_UNARY[name]}{owner}"
        if len(rest) != 1 or not isinstance(rest[0], (Value, int, float)):
            return None
        other = self.literal(rest[0])
        if name in _REFLECTED:
            return f"{f'({other})' if other[0] == '-' else other} {_REFLECTED[name]} {owner}"
        symbol = _OPERATORS.get(name) or (_AUGMENTED.get(name) if may_rebind else None)
        return symbol and f"{owner} {symbol} {other}"

    def _construction(self, module: StockModule) -> str:
        source = f"torch.nn.{module.name}({self._arguments((), module.settings)})"
        if module.dtype not in (None, torch.get_default_dtype()):
            source += f".to({module.dtype})"
        return source if module.training else f"{source}.eval()"

    def _arguments(self, args: Any, kwargs: dict[str, Any]) -> str:
        written = [self.literal(argument) for argument in args]
        for key, argument in kwargs.items():
            if not (key.isascii() and key.isidentifier()):
                raise Unavailable("a call has a keyword that cannot be written as Python")
            written.append(f"{key}={self.literal(argument)}")
        return ", ".join(written)

    def _subscript(self, index: Any) -> str:
        if type(index) is not tuple or not index:
            return self._slice(index)
        return ", ".join(map(self._slice, index)) + ("," if len(index) == 1 else "")

    def _slice(self, index: Any) -> str:
        if not isinstance(index, slice):
            return self.literal(index)
        parts = [index.start, index.stop, *([] if index.step is None else [index.step])]
        return ":".join("" if bound is None else self._bound(bound) for bound in parts)

    def _bound(self, bound: Any) -> str:
        # The tape does not look inside slices, so a tensor there is still a tensor.
        return self.literal(bound.item() if isinstance(bound, Tensor) else bound)

    def literal(self, value: Any) -> str:
        if isinstance(value, Value):
            return self._name_of(value)
        if isinstance(value, Data):
            return self._name_of(value.value) + value.conversion
        if isinstance(value, torch.Generator) and self._call is not None:
            return self._generator(self._call)
        if isinstance(value, slice):
            bounds = (value.start, value.stop, value.step)
            return f"slice({', '.join(map(self._bound, bounds))})"
        if isinstance(value, nn.utils.rnn.PackedSequence):
            return f"torch.nn.utils.rnn.PackedSequence({self._arguments(value, {})})"
        if isinstance(value, (tuple, list)):
            items = self._arguments(value, {})
            if isinstance(value, list):
                return f"[{items}]"
            return f"({items},)" if len(value) == 1 else f"({items})"
        if isinstance(value, dict):
            pairs = (f"{self.literal(key)}: {self.literal(item)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        return _atom(value.item() if isinstance(value, np.generic) else value)


def _atom(value: Any) -> str:
    """Subclasses are written as their base, so that no user's `__repr__` writes code."""
    if value is None or isinstance(value, (bool, range)):
        return repr(value)
    if value is Ellipsis:
        return "..."
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, float):
        return number(float.__float__(value))
    if isinstance(value, complex):
        return f"complex({number(value.real)}, {number(value.imag)})"
    if isinstance(value, (str, torch.device)):
        string = str.__str__(value) if isinstance(value, str) else str(value)
        return DEVICE if is_accelerator(string) else text(string)
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return str(value)
    if any(value is kind for kind in (bool, int, float)):
        return str(value.__name__)
    raise Unavailable(f"a call takes a {type(value).__name__}, which cannot be written as Python")


def is_method(func: Any) -> bool:
    owner = str(getattr(func, "__qualname__", "")).partition(".")[0]
    if getattr(func, "__name__", None) in ("__get__", "__set__"):
        return True
    return owner in ("Tensor", "TensorBase", "_TensorBase") and hasattr(Tensor, func.__name__)


def _function(func: Any, name: str) -> str:
    if getattr(func, "namespace", None) in _TORCH_LIBRARIES:
        return f"torch.ops.{func.overloadpacket}"
    if hasattr(func, "overloads") and str(func).startswith(_TORCH_LIBRARIES):
        return f"torch.ops.{func}"
    # The recorder wraps this one, so it is not found under its name.
    if name == "backward" and getattr(func, "__module__", None) == "torch.autograd":
        return "torch.autograd.backward"
    known = _public_names().get(id(func))
    if known is None and getattr(torch._VF, name, None) is func:
        return f"torch._VF.{name}"
    if known is None:
        raise Unavailable(f"the step calls {name}, which is not part of torch")
    return known


@cache
def _public_names() -> dict[int, str]:
    found: list[tuple[tuple[bool, ...], str, Any]] = []
    for prefix, module in _NAMESPACES.items():
        for name, function in list(vars(import_module(module)).items()):
            if inspect.isroutine(function):
                own_name = getattr(function, "__name__", "")
                rank = (name[0] == "_", "._C." in prefix, name != own_name, prefix != "F")
                found.append((rank, f"{prefix}.{name}", function))
    found.sort(key=lambda entry: entry[0], reverse=True)
    return {id(function): name for _, name, function in found}


def without_defaults(func: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Functions written in Python hand every keyword to the tape, given or not."""
    if not kwargs or not inspect.isfunction(func):
        return kwargs
    # The max-pools hide their signatures behind a dispatcher.
    func = (
        getattr(torch.nn.functional, f"_{func.__name__}", func) if "pool" in func.__name__ else func
    )
    defaults = {
        name: parameter.default for name, parameter in inspect.signature(func).parameters.items()
    }
    return {
        name: value
        for name, value in kwargs.items()
        if name not in defaults or not _is_same(value, defaults[name])
    }


def _is_same(value: Any, default: Any) -> bool:
    return value is default or (
        type(value) is type(default) and isinstance(value, (int, float, str)) and value == default
    )
