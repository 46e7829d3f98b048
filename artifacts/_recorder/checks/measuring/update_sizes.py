"""Compares what a step did to 16-bit weights with what it should have done."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from ...tensor_refs import TensorRef
from .elements import readable, spread_over

LOW_PRECISION = (torch.bfloat16, torch.float16)

# These treat each element on its own, so a sample of the elements gets the same updates.
_ELEMENTWISE = frozenset(
    {"SGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Adagrad", "Adadelta", "Rprop"}
)
_PLAIN_WAY = {"foreach": False, "fused": False, "capturable": False, "differentiable": False}
_MAX_TENSORS = 16
_ELEMENTS = 1024
_FINEST_SHARE = 32
_FEWEST_FINEST = 4

Item = TypeVar("Item")


@dataclass
class Sizes:
    """Sums over the weights that had a gradient, as estimated from a sample."""

    count: float = 0.0
    unchanged: float = 0.0
    due: float = 0.0
    # In the direction that was due, so that stochastic rounding adds up to the same.
    arrived: float = 0.0
    magnitude: float = 0.0
    # Those whose running square, in the optimizer's state, is zero though their gradient
    # is larger than `eps`.
    underflown: float = 0.0

    def add(self, before: Tensor, moved: Tensor, due: Tensor, weight: float = 1.0) -> None:
        self.count += weight * len(before)
        self.unchanged += weight * float((moved == 0).sum())
        self.due += weight * float(due.abs().sum())
        self.arrived += weight * float((moved * due.sign()).sum())
        self.magnitude += weight * float(before.abs().sum())

    @property
    def kept(self) -> float:
        return self.arrived / self.due if self.due else 1.0


def some_of(items: Sequence[Item]) -> Sequence[Item]:
    # An odd stride, or it would meet only weights, or only biases.
    return items if len(items) <= _MAX_TENSORS else items[:: len(items) // _MAX_TENSORS | 1]


def exact_sample(tensor: Tensor | None, size: int = _ELEMENTS) -> Tensor | None:
    values = readable(tensor)
    return None if values is None else spread_over(values, size).cpu().double()


def spacing_at(values: Tensor, dtype: torch.dtype) -> Tensor:
    """How far apart the dtype's numbers are there."""
    facts = torch.finfo(dtype)
    return facts.eps * values.abs().clamp(min=facts.tiny).log2().floor().exp2()


class Trial:
    """Begun when the gradients are final, and finished once the weights have been updated."""

    def __init__(self, weights: Sequence[Tensor], optimizer: Optimizer | None) -> None:
        self._samples: list[tuple[TensorRef, Tensor, Tensor, Tensor | None]] = []
        self.is_exact = optimizer is not None and _can_be_repeated(optimizer)
        for weight in some_of(weights):
            before, gradient = exact_sample(weight), exact_sample(weight.grad)
            if before is None or gradient is None or not bool(gradient.isfinite().all()):
                continue
            due = None
            if optimizer is not None and self.is_exact:
                due = _step_exactly(optimizer, weight, before, gradient)
            self._samples.append((TensorRef(weight), before, gradient, due))

    def finish(self, sizes: Sizes, optimizer: Optimizer | None) -> bool:
        """Returns whether there was anything to add."""
        count = sizes.count
        for reference, before, gradient, due in self._samples:
            weight, has_gradient = reference(), gradient != 0
            after = exact_sample(weight)
            if weight is None or after is None or after.shape != before.shape:
                continue
            stands_for = weight.numel() / len(before)
            moved, before = (after - before)[has_gradient], before[has_gradient]
            due = _as_for_the_finest(before, moved) if due is None else due[has_gradient]
            if due is None or not bool((moved + due).isfinite().all()):
                continue
            sizes.add(before, moved, due, stands_for)
            if optimizer is not None and self.is_exact:
                sizes.underflown += stands_for * _count_underflown(optimizer, weight, gradient)
        return sizes.count > count


def _can_be_repeated(optimizer: Optimizer) -> bool:
    """Only torch's own code is run a second time."""
    kind = type(optimizer)
    is_stock = kind.__name__ in _ELEMENTWISE and kind.__module__.startswith("torch.optim.")
    # A fused step unscales the gradients itself, and may skip.
    return is_stock and vars(optimizer).get("found_inf") is None


def _step_exactly(optimizer: Optimizer, weight: Tensor, before: Tensor, gradient: Tensor) -> Tensor:
    """The optimizer's own step, without its hooks, on a float64 copy of the sample."""
    group, copy = _group_of(optimizer, weight), before.clone()
    copy.grad = gradient.clone()
    twin = object.__new__(type(optimizer))
    settings = {name: _on_host(value) for name, value in group.items() if name != "params"}
    twin.param_groups = [{**settings, **_PLAIN_WAY, "params": [copy]}]
    twin.defaults, twin.state = {**optimizer.defaults, **_PLAIN_WAY}, defaultdict(dict)
    for name, value in optimizer.state.get(weight, {}).items():
        is_per_element = isinstance(value, Tensor) and value.shape == weight.shape
        is_sampled = is_per_element and name not in ("step", "mu_product")
        twin.state[copy][name] = exact_sample(value) if is_sampled else _on_host(value)
    inspect.unwrap(type(optimizer).step)(twin)
    return copy - before


def _count_underflown(optimizer: Optimizer, weight: Tensor, gradient: Tensor) -> int:
    state = optimizer.state.get(weight, {})
    squares = exact_sample(state.get("exp_avg_sq", state.get("square_avg")))
    eps = _group_of(optimizer, weight).get("eps", 0.0)
    return 0 if squares is None else int(((squares == 0) & (gradient.abs() > eps)).sum())


def _group_of(optimizer: Optimizer, weight: Tensor) -> dict[str, Any]:
    groups = optimizer.param_groups
    return next(group for group in groups if any(one is weight for one in group["params"]))


def _on_host(value: Any) -> Any:
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value


def _as_for_the_finest(before: Tensor, moved: Tensor) -> Tensor | None:
    """For an unknown rule: the weights nearest to zero lose least, so they show its step size."""
    count = len(before) // _FINEST_SHARE
    if count < _FEWEST_FINEST:
        return None
    finest = before.abs().topk(count, largest=False).indices
    return torch.where(moved < 0, -1.0, 1.0).double() * moved[finest].abs().mean()
