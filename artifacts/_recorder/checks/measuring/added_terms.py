"""Finds the terms of a loss that are computed from the weights and have no graph."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

from torch import Tensor, nn

from ...._host.sites import Site
from ...._torch import autograd_graph, internals, storages
from ...._values import peek
from ..watching.events import FunctionCall
from .cuts import FLAT, Cut, Exit, Trace, Tracer, merged
from .script_variables import in_frames

_ADDITIONS = frozenset({"add", "add_", "__add__", "__radd__", "__iadd__"})
_SUBTRACTIONS = frozenset({"sub", "sub_", "rsub", "__sub__", "__rsub__", "__isub__"})
_JOINS = frozenset({"stack", "cat"})
SIGHTINGS = 3
_MAX_TERMS = 256
# Of single-precision arithmetic, and the least change that is well above that.
_ROUNDING, _CHANGE = 2e-6, 1e-4


class Term(NamedTuple):
    cut: Cut
    weights: int
    added_at: Site | None
    value: float | None
    # If it went through Python's arithmetic unseen: the number that it may be a multiple of.
    source: float | None = None
    through_numpy: bool = False


class AddedTerms:
    """Of one pass."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._by_node: dict[int | None, list[Term]] = {}

    def follow(self, call: FunctionCall) -> None:
        """In place of the tracer's own, since an addition in place changes an operand's trace."""
        tracer, operands = self._tracer, _operands(call)
        traces = [tracer.of(one) if isinstance(one, Tensor) else Trace(0, {}) for one in operands]
        tracer.follow(call)
        trained = merged(trace for trace in traces if trace.connected)
        if not trained.connected or len(self._by_node) >= _MAX_TERMS:
            return
        terms: list[Term] = []
        added: list[Trace] = []
        for operand, trace in zip(operands, traces, strict=True):
            if trace.connected or (operand is not call.result and _has_graph(operand, trace)):
                continue
            value = None if operand is call.result else _value(operand)
            if cut := _mistaken_cut(trace, trained):
                through_numpy = cut in tracer.in_numpy.cuts
                terms.append(Term(cut, trace.cuts[cut], call.site, value, None, through_numpy))
                cuts = {one._replace(is_added=True): bits for one, bits in trace.cuts.items()}
                added.append(Trace(0, cuts))
            elif value and not trace.cuts:
                terms += _multiples(tracer.exits, call, value)
                if peek.is_numpy_scalar(operand) and (cuts := tracer.in_numpy.cuts):
                    cut = next(reversed(cuts))
                    terms.append(Term(cut, cuts[cut], call.site, value, None, True))
        if terms:
            self._by_node[internals.sequence_number(call.result.grad_fn)] = terms
        if added:
            tracer.put(call.result, merged([trained, *added]))

    def of(self, losses: list[Tensor]) -> list[Term]:
        """Those whose value has no effect on any gradient."""
        if not self._by_node:
            return []
        summed = set(map(internals.sequence_number, autograd_graph.linear_nodes(losses)))
        terms = [term for node in summed for term in self._by_node.get(node, ())]
        # `soft + (hard - soft).detach()` changes the value on purpose, and keeps the gradient.
        if any(summed & self._tracer.summed.get(term.cut, set()) for term in terms if _seen(term)):
            return []
        return [term for term in terms if not summed & self._tracer.summed.get(term.cut, set())]


def is_proven(sightings: list[Term]) -> bool:
    """A Python number counts if it stays the same multiple of a changing one that left torch."""
    first = sightings[0]
    if _seen(first) and not first.through_numpy:
        return len(sightings) > 1
    values = [term.value or 0.0 for term in sightings]
    if len(values) < SIGHTINGS or _spread(values) < _CHANGE:
        return False
    ratios = [value / (term.source or 1.0) for value, term in zip(values, sightings, strict=True)]
    return first.through_numpy or _spread(ratios) < _ROUNDING or first.cut.site == first.added_at


def has_constant(losses: list[Tensor]) -> bool:
    """Whether anything without a graph is added to them, which costs little to ask."""
    return any(
        node.name().startswith(("Add", "Sub", "Rsub", "Stack", "Cat"))
        and any(following is None for following, _ in node.next_functions)
        for node in autograd_graph.linear_nodes(losses)
    )


def _seen(term: Term) -> bool:
    return term.source is None


def _spread(values: list[float]) -> float:
    return (max(values) - min(values)) / (max(map(abs, values)) or 1.0)


def _operands(call: FunctionCall) -> list[Any]:
    name, result = call.name, call.result
    if name not in _ADDITIONS and name not in _SUBTRACTIONS and name not in _JOINS:
        return []
    if not isinstance(result, Tensor) or not call.grad_enabled or result.dim() > 1:
        return []
    if autograd_graph.node_of(result) is None:
        return []
    if name in _JOINS:
        tensors = call.inputs()
        return list(tensors) if all(tensor.numel() == 1 for tensor in tensors) else []
    # A difference for each sample is a log-ratio or an advantage, against a fixed reference.
    return list(call.args[:2]) if name in _ADDITIONS or result.numel() == 1 else []


def _has_graph(operand: Any, trace: Trace) -> bool:
    """Through code that the tracer did not see."""
    if not isinstance(operand, Tensor) or any(cut.how in FLAT for cut in trace.cuts):
        return False
    leaves = [operand, *autograd_graph.leaves([operand])]
    return any(isinstance(leaf, nn.Parameter) and leaf.requires_grad for leaf in leaves)


def _mistaken_cut(trace: Trace, trained: Trace) -> Cut | None:
    """A value that the trained term uses too is a target, and this term is then its entropy."""
    own = [cut for cut in trace.cuts if cut not in trained.cuts and not cut.is_added]
    if len(own) < len(trace.cuts):
        own = [cut for cut in own if cut.of_scalar]
    return max(own, key=lambda cut: cut.of_scalar, default=None)


def _value(operand: Any) -> float | None:
    if isinstance(operand, Tensor):
        is_number = operand.numel() == 1 and operand.is_floating_point()
        value = float(operand) if is_number and storages.is_plain(operand) else math.nan
    else:
        value = (
            float(operand) if peek.is_a(operand, float) or _is_numpy_float(operand) else math.nan
        )
    return value if math.isfinite(value) else None


def _is_numpy_float(value: Any) -> bool:
    return peek.is_numpy_scalar(value) and value.dtype.kind == "f"


def _multiples(exits: list[Exit], call: FunctionCall, value: float) -> list[Term]:
    """One candidate for each cut that led to Python numbers: their sum."""
    sums: dict[Cut, float] = defaultdict(float)
    weights: dict[Cut, int] = defaultdict(int)
    for one in exits:
        if one.number and math.isfinite(one.number):
            cut = max(one.trace.cuts, key=lambda cut: cut.of_scalar)
            sums[cut] += one.number
            weights[cut] |= one.trace.cuts[cut]
    factors = [one for _, one in in_frames(call.frame) if type(one) is float] if sums else []
    terms = []
    for cut, total in sums.items():
        # A factor that follows a schedule is known by being in a variable.
        exact = [one for one in factors if math.isclose(one * total, value, rel_tol=1e-12)]
        if total:
            terms.append(Term(cut, weights[cut], call.site, value, value if exact else total))
    return terms
