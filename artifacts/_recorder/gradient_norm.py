"""The norm of all gradients, by the quickest way that their kind allows."""

import math
from collections.abc import Callable
from operator import attrgetter

import torch
from torch import Tensor

from .._torch import internals, storages
from .readings import is_finite, is_readable, stacked

# Up to this many elements, copying the gradients into one is quicker than an op for each.
_MOST_JOINED = 2**16
_READS_PER_CHOICE = 128

_kind = attrgetter("device", "layout", "is_nested", "requires_grad")
_traits = attrgetter("is_cpu", "dtype", "requires_grad")
_OF_A_USUAL_CPU_GRADIENT = (True, torch.float32, False)
_ONLY_PLAIN = {Tensor}

Way = Callable[[list[Tensor]], float | None]


class _Choices:
    """Looking at every gradient's kind costs half as much as reading it, so a choice is kept.

    One that has gone stale is slower or raises, but gives the same norm.
    """

    ways: dict[object, Way] = {}  # noqa: RUF012
    reads_left = 0


def norm_now(gradients: list[Tensor]) -> float | None:
    if not gradients:
        return None
    way = _way_for(gradients) if set(map(type, gradients)) == _ONLY_PLAIN else _of_any_kind
    try:
        total = way(gradients)
    except (RuntimeError, TypeError):
        _Choices.reads_left = 0
        total = _of_any_kind(gradients)
    if total == math.inf and all(map(is_finite, dense := _readable(gradients))):
        # Only the sum of squares overflowed.
        return math.hypot(*(gradient.cpu().double().norm().item() for gradient in dense))
    return total


def _way_for(gradients: list[Tensor]) -> Way:
    _Choices.reads_left -= 1
    if _Choices.reads_left < 0:
        _Choices.ways, _Choices.reads_left = {}, _READS_PER_CHOICE
    key = (len(gradients), _traits(gradients[0]))
    way = _Choices.ways.get(key)
    if way is None:
        way = _Choices.ways[key] = _choose(gradients)
    return way


def _choose(gradients: list[Tensor]) -> Way:
    is_usual = set(map(_traits, gradients)) == {_OF_A_USUAL_CPU_GRADIENT}
    if not is_usual or not all(map(storages.is_plain, gradients)):
        return _of_any_kind
    if sum(map(Tensor.numel, gradients)) <= _MOST_JOINED:
        return _of_few_values
    return _of_contiguous if all(map(Tensor.is_contiguous, gradients)) else _of_any_strides


def _of_few_values(gradients: list[Tensor]) -> float:
    if sum(map(Tensor.numel, gradients)) > _MOST_JOINED:
        return _of_any_strides(gradients)
    joined = internals.joined(gradients)
    return math.sqrt(joined.dot(joined).item())


def _of_contiguous(gradients: list[Tensor]) -> float:
    """On a CPU, `dot` takes half the time of a norm."""
    flat = list(map(Tensor.ravel, gradients))
    return math.sqrt(sum(map(Tensor.item, map(Tensor.dot, flat, flat))))


def _of_any_strides(gradients: list[Tensor]) -> float:
    return _of_contiguous(list(map(_in_memory_order, gradients)))


def _in_memory_order(gradient: Tensor) -> Tensor:
    """So that a channels-last one is not copied."""
    if gradient.is_contiguous():
        return gradient
    return gradient.permute(sorted(range(gradient.dim()), key=gradient.stride, reverse=True))


def _of_any_kind(gradients: list[Tensor]) -> float | None:
    dense = _readable(gradients)
    return math.hypot(*stacked(internals.norms(dense)).tolist()) if dense else None


def norm_on_device(gradients: list[Tensor]) -> Tensor | None:
    """The norm, without waiting for it."""
    dense = _readable(gradients)
    if not dense:
        return None
    total: Tensor = torch.linalg.vector_norm(stacked(internals.norms(dense)).float())
    return total


def _readable(gradients: list[Tensor]) -> list[Tensor]:
    if set(map(type, gradients)) == _ONLY_PLAIN:
        kinds = dict(zip(map(_kind, gradients), gradients, strict=True))
        if all(storages.is_plain(one) and not one.requires_grad for one in kinds.values()):
            return gradients
    return [
        internals.local_values(_summed(gradient.detach()))
        for gradient in gradients
        if is_readable(gradient)
    ]


def _summed(gradient: Tensor) -> Tensor:
    """A sparse gradient has a row for each use of an id. On a GPU, adding them up would sync."""
    return gradient.coalesce() if gradient.is_sparse and gradient.is_cpu else gradient
