"""What one node of an autograd graph knows of the op that made it."""

import re
from functools import lru_cache
from typing import Any

from torch import Tensor
from torch.autograd.function import FunctionCtx

from . import internals

# A node, and which of its op's outputs is meant.
Edge = tuple[Any, int]

_WORD = 1 << 64


def kind(node: Any) -> str:
    """`Softmax` for a `SoftmaxBackward0`; `custom Softmax` for a `Function` of that name."""
    node_type: Any = type(node)
    return _kind_of(node_type)


@lru_cache(maxsize=1024)
def _kind_of(node_type: type) -> str:
    name = re.sub(r"Backward\d*$", "", node_type.__name__)
    return f"custom {name}" if issubclass(node_type, FunctionCtx) else name


def sources(node: Any) -> list[Edge]:
    """The op's operands that need a gradient."""
    return [edge for edge in node.next_functions if edge[0] is not None]


def shape(edge: Edge) -> tuple[int, ...] | None:
    node, output = edge
    try:
        sizes = tuple(node._input_metadata[output].shape)
    except (AttributeError, IndexError, RuntimeError):  # As for a nested tensor.
        return None
    return sizes if all(type(size) is int for size in sizes) else None


def setting(node: Any, name: str) -> Any:
    """An argument that is no tensor. Torch hands out negative integers as unsigned ones."""
    value = getattr(node, f"_saved_{name}", None)
    return tuple(map(_signed, value)) if isinstance(value, tuple) else _signed(value)


def _signed(value: Any) -> Any:
    return value - _WORD if isinstance(value, int) and value >= _WORD // 2 else value


def saved_list(node: Any, name: str) -> list[Tensor | None]:
    """Empty for those behind hooks: unpacking one would make checkpointing run a forward."""
    try:
        raw = getattr(node, f"_raw_saved_{name}", ())
    except RuntimeError:  # Its backward has run.
        return []
    saves = raw if isinstance(raw, tuple) else (raw,)
    if any(getattr(save, "unpack_hook", None) is not None for save in saves):
        return []
    return internals.saves_named(node, name)


def saved(node: Any, name: str) -> Tensor | None:
    return next(iter(saved_list(node, name)), None)
