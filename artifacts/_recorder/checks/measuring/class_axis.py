"""Which dimension a loss takes as the classes, and which one that was in the softmax before it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...._torch.graph_nodes import Edge, kind, saved, saved_list, setting, shape, sources
from .elements import is_readable
from .loss_graph import (
    COPIES,
    LABEL_LOSSES,
    RESHAPES,
    SOFTMAXES,
    TRANSPOSES,
    LossGraph,
    are_ones,
    sample,
)

POINTWISE = COPIES | {"Log", "Exp", "Neg", "Add", "Sub", "Rsub", "Mul", "Div", "Clamp", "ClampMin"}
_MAX_STEPS = 32
# A policy's loss has one pick for each step of an episode, all alike.
_MAX_READERS = 24


class Axis(NamedTuple):
    """A dimension of a softmax's result."""

    softmax: Any
    dim: int
    is_logged: bool

    @property
    def sizes(self) -> tuple[int, ...]:
        return shape((self.softmax, 0)) or ()

    @property
    def normalized(self) -> int:
        dim: int = setting(self.softmax, "dim")
        return dim % len(self.sizes)


class Reading(NamedTuple):
    """A node of the loss that reads a softmax's result as class scores."""

    reader: Any
    classes: Axis
    # The class numbers that it picks; None where it has a distribution for its target.
    labels: Tensor | None = None
    target: Tensor | None = None


def readings(graph: LossGraph) -> Iterator[Reading]:
    pickers = LABEL_LOSSES | {"CtcLoss", "Gather", "Index"}
    for node in graph.of_kind(pickers)[:_MAX_READERS]:
        if (pick := _pick(node)) and (axis := follow(node.next_functions[0], pick[0])):
            is_loss = kind(node) not in ("Gather", "Index")
            if is_loss or axis.is_logged or graph.is_logged(node):
                yield Reading(node, axis, labels=pick[1])
    for node in graph.of_kind(frozenset({"Mul", "BinaryCrossEntropy", "MseLoss"}))[:_MAX_READERS]:
        yield from _against_a_distribution(node)


def _pick(node: Any) -> tuple[int, Tensor | None] | None:
    """The dimension along which it takes one value of each row, and its labels."""
    sizes = shape(node.next_functions[0])
    if not sizes or 0 in sizes:
        return None
    if kind(node) == "CtcLoss":
        return len(sizes) - 1, None
    if kind(node) in LABEL_LOSSES:
        return min(1, len(sizes) - 1), saved(node, "target")
    if kind(node) == "Gather":
        dim = setting(node, "dim") % len(sizes)
        is_one_a_row = shape((node, 0)) == (*sizes[:dim], 1, *sizes[dim + 1 :])
        return (dim, saved(node, "index")) if is_one_a_row else None
    indices = [index for index in saved_list(node, "indices") if is_readable(index)]
    if len(sizes) != 2 or [index.dim() for index in indices] != [1, 1]:
        return None
    labelled = [dim for dim in (0, 1) if not counts_up(indices[dim], sizes[dim])]
    return (labelled[0], indices[labelled[0]]) if len(labelled) == 1 else None


def counts_up(index: Tensor, length: int) -> bool:
    values = sample(index).flatten()
    return index.numel() == length and values.tolist() == list(range(len(values)))


def _against_a_distribution(node: Any) -> Iterator[Reading]:
    """The classes lie where the target sums to 1."""
    if len(edges := sources(node)) != 1 or not (sizes := shape(edges[0])) or 0 in sizes:
        return
    is_product = kind(node) == "Mul"
    name = "self" if node.next_functions[0][0] is None else "other" if is_product else "target"
    target = saved(node, name)
    if not is_readable(target) or target.shape != sizes:
        return
    axes = {dim: axis for dim in range(len(sizes)) if (axis := follow(edges[0], dim))}
    for dim, axis in axes.items():
        if axis.dim != axis.normalized:
            continue
        if sizes[dim] == 1 and kind(node) == "BinaryCrossEntropy":
            yield Reading(node, axis)
        sums = sample(target, dim).sum(dim)
        if are_ones(sums[sums != 0]):  # Rows of zeros are padding.
            yield Reading(node, axis, target=target)
            return
    for dim, axis in reversed(axes.items()):
        if sizes[dim] > 1 and axis.dim != axis.normalized and (axis.is_logged or not is_product):
            values = sample(target, dim)
            if values.min() >= 0 and are_ones(values.sum(dim)):
                yield Reading(node, axis, target=target)
                return


def follow(edge: Edge, dim: int | None) -> Axis | None:
    """Back to the softmax that made these values, if the dimension is one of its result's."""
    is_logged = False
    for _ in range(_MAX_STEPS):
        node, after = edge[0], shape(edge)
        if dim is None or not after:
            return None
        is_logged |= kind(node) in ("Log", "LogSoftmax")
        if kind(node) in SOFTMAXES:
            return Axis(node, dim, is_logged)
        edges = sources(node)
        if len(edges) != 1 and not (edges and _follows_its_first(node, edges)):
            return None
        edge = edges[0]
        before = shape(edge)
        dim = _dim_before(node, dim, before, after) if before else None
    return None


def _follows_its_first(node: Any, edges: list[Edge]) -> bool:
    if kind(node) == "Div":  # As `Categorical` divides by the sum.
        return kind(edges[1][0]) == "Sum" and sources(edges[1][0]) == edges[:1]
    return kind(node) in ("Cat", "Stack")


def _dim_before(node: Any, dim: int, before: tuple[int, ...], after: tuple[int, ...]) -> int | None:
    name, rank = kind(node), len(before)
    if name in POINTWISE:
        return dim if before == after else None
    if name in RESHAPES:
        place = (after[dim], math.prod(after[dim + 1 :]))
        same = [d for d in range(rank) if (before[d], math.prod(before[d + 1 :])) == place]
        return same[0] if len(same) == 1 else None
    if name in TRANSPOSES:
        return _order(node, rank)[dim]
    if name in ("Slice", "Cat") and rank == len(after):
        return dim
    if name in ("Select", "Unbind"):
        return dim + int(dim >= setting(node, "dim") % rank)
    if name == "Stack":
        new = setting(node, "dim") % len(after)
        return None if dim == new else dim - int(dim > new)
    if name == "Index":
        indices, kept = saved_list(node, "indices"), dim + rank - len(after)
        used = sum(i.dim() if is_readable(i) and i.dtype is torch.bool else 1 for i in indices)
        return kept if indices and kept >= used else None
    return None


def _order(node: Any, rank: int) -> list[int]:
    if kind(node) == "Permute":
        return [dim % rank for dim in setting(node, "dims")]
    order = list(range(rank))
    is_plain = kind(node) == "T"
    first, second = (0, -1) if is_plain else (setting(node, "dim0"), setting(node, "dim1"))
    order[first], order[second] = order[second], order[first]
    return order
