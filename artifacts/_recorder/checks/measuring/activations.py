"""Which layer feeds an activation, and what each of its units gave out over several batches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ...._torch.autograd_graph import node_of
from .elements import readable, spread_over

# Where these are flat, their gradient is exactly zero.
_CLIPPING = ("relu", "relu6", "hardtanh", "hardsigmoid", "clamp", "clamp_min", "clip", "threshold")
# The bounds that these approach on both sides.
SQUASHING = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0)}
ACTIVATIONS = frozenset({*_CLIPPING, *SQUASHING, "gelu", "silu", "elu", "softplus"})

# Autograd nodes, by the start of their names. A product or a difference between a layer and its
# activation, as in a hinge loss, ends the search.
_CHANNELS_LAST = ("Addmm", "Mm", "Mv", "Bmm", "Linear", "NativeLayerNorm", "Embedding")
_CHANNELS_FIRST = ("Convolution", "NativeBatchNorm", "CudnnBatchNorm", "NativeGroupNorm")
_RESHAPING = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Expand", "AsStrided", "TBackward"),
    *("Transpose", "Permute", "Clone", "ToCopy", "CopySlices", "MaxPool"),
)
_MAX_NODES = 12
_SMOOTH_TOLERANCE = 1e-4
_SMOOTH_GRADIENT = 1e-6
# Of the steepest slope.
FLAT_SLOPE = 0.01
_ELEMENTS = 2048


@dataclass
class Feed:
    """The trainable layer whose output an activation takes. Holds the user's tensors."""

    # The weight first.
    parameters: list[Tensor]
    unit_dimension: int


def feed_of(result: Tensor) -> Feed | None:
    activation = node_of(result)
    waiting = _earlier(activation)[:1] if activation is not None else []
    biases: list[Tensor] = []
    for node in waiting:
        name, earlier = type(node).__name__, _earlier(node)
        if name.startswith((*_CHANNELS_LAST, *_CHANNELS_FIRST)):
            own = [found for found in map(_parameter_behind, earlier) if found is not None]
            own.sort(key=lambda parameter: -parameter.dim())
            return (
                Feed(own + biases, 1 if name.startswith(_CHANNELS_FIRST) else -1) if own else None
            )
        is_sum = name.startswith("AddBackward") and len(earlier) == 2
        if is_sum:
            biases += [found for found in map(_parameter_behind, earlier) if found is not None]
        if (is_sum or name.startswith(_RESHAPING)) and len(waiting) < _MAX_NODES:
            waiting += earlier
    return None


def _earlier(node: Any) -> list[Any]:
    return [earlier for earlier, _ in node.next_functions if earlier is not None]


def _parameter_behind(node: Any) -> Tensor | None:
    while type(node).__name__.startswith(_RESHAPING) and (earlier := _earlier(node)):
        node = earlier[0]
    found = getattr(node, "variable", None)
    return found if isinstance(found, nn.Parameter) else None


@dataclass
class Outputs:
    """Of each unit, the lowest and highest output. They stay on the device until they are read."""

    function: str
    low: Tensor
    high: Tensor
    rows: int
    # For a squashing function, the least share of a call's outputs that lay where it is flat.
    saturated: Tensor | None

    @classmethod
    def of(cls, function: str, result: Tensor, unit_dimension: int) -> Outputs | None:
        values = readable(result)
        if values is None or values.dim() == 0:
            return None
        if values.dim() == 1:
            values = values.unsqueeze(1)
        others = [d for d in range(values.dim()) if d != unit_dimension % values.dim()]
        low, high = values.amin(others).float(), values.amax(others).float()
        saturated = None
        if function in SQUASHING:
            floor, ceiling = SQUASHING[function]
            share = (spread_over(values, _ELEMENTS).float() - floor) / (ceiling - floor)
            saturated = (4 * share * (1 - share) < FLAT_SLOPE).float().mean()
        return cls(function, low, high, values.numel() // len(low), saturated)

    def joined(self, other: Outputs) -> Outputs:
        if (self.function, self.low.shape) != (other.function, other.low.shape):
            return other
        low, high = self.low.to(other.low), self.high.to(other.high)
        saturated = other.saturated
        if saturated is not None and self.saturated is not None:
            saturated = torch.minimum(self.saturated.to(saturated), saturated)
        rows = self.rows + other.rows
        return Outputs(
            self.function, low.minimum(other.low), high.maximum(other.high), rows, saturated
        )

    @property
    def is_clipping(self) -> bool:
        return self.function in _CLIPPING

    def constant(self) -> Tensor:
        return self.high - self.low <= (0.0 if self.is_clipping else _SMOOTH_TOLERANCE)


def without_gradient(parameters: list[Tensor], outputs: Outputs) -> Tensor | None:
    """For each unit, whether no gradient reached its weights. None if the layer has no gradient."""
    units, tolerance = len(outputs.low), 0.0 if outputs.is_clipping else _SMOOTH_GRADIENT
    starved = torch.ones_like(outputs.low, dtype=torch.bool)
    for parameter in parameters:
        gradient = readable(parameter.grad)
        if gradient is None:
            return None
        own = gradient.shape.index(units) if units in gradient.shape else None
        others = [dimension for dimension in range(gradient.dim()) if dimension != own]
        low, high = (
            (gradient.amin(others), gradient.amax(others)) if others else (gradient, gradient)
        )
        starved &= ((low >= -tolerance) & (high <= tolerance)).to(starved.device)
    return starved
