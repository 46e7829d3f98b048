"""Rebuilds a torch.nn module whose own Python check failed, before any torch call could."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

_PLAIN = (bool, int, float, str, tuple, list, type(None))
# Constructor arguments that a module does not keep under their own names.
_DERIVED: dict[str, Callable[[Any], Any]] = {
    "d_model": lambda layer: layer.self_attn.embed_dim,
    "nhead": lambda layer: layer.self_attn.num_heads,
    "dim_feedforward": lambda layer: layer.linear1.out_features,
    "batch_first": lambda layer: layer.self_attn.batch_first,
}


@dataclass(frozen=True)
class StockModule:
    """Its weights are fresh: such checks look only at the arguments."""

    name: str
    settings: dict[str, Any]
    training: bool
    dtype: torch.dtype | None


def describe(module: nn.Module) -> StockModule | None:
    """None unless torch's own forward ran, and the constructor's arguments can be told."""
    kind = next(base for base in type(module).__mro__ if base.__module__.startswith("torch.nn."))
    if getattr(nn, kind.__name__, None) is not kind or kind is nn.Module:
        return None
    if getattr(type(module), "forward", None) is not kind.forward:
        return None
    constructor = nn.RNNBase if isinstance(module, nn.RNNBase) else kind
    settings = {}
    for name, parameter in inspect.signature(constructor).parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if is_variadic or (name == "mode" and constructor is nn.RNNBase):
            continue
        setting = _setting(module, name, parameter.default)
        if setting is parameter.empty:
            return None
        if setting != parameter.default:
            settings[name] = setting
    dtypes = (weight.dtype for weight in module.parameters() if weight.is_floating_point())
    return StockModule(kind.__name__, settings, module.training, next(dtypes, None))


def _setting(module: nn.Module, name: str, default: Any) -> Any:
    found = getattr(module, name, default)
    if not hasattr(module, name) and name in _DERIVED and hasattr(module, "self_attn"):
        return _DERIVED[name](module)
    if isinstance(default, bool) and not isinstance(found, bool):
        return found is not None
    return found if isinstance(found, _PLAIN) else default
