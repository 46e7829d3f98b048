"""A softmax or sigmoid applied twice."""

from typing import Any

from torch import Tensor, UntypedStorage

from ..._torch import autograd_graph, internals
from ..._torch.graph_nodes import kind, saved, setting, shape, sources
from ..._values.text import code, format_shape, span
from .measuring.elements import is_readable
from .measuring.loss_graph import (
    COPIES,
    RESHAPES,
    TRANSPOSES,
    LossGraph,
    are_ones,
    extremes,
    sample,
)
from .measuring.node_makers import Maker, NodeMakers, maker_of
from .watching.check import Check
from .watching.events import Backward, FunctionCall
from .watching.weak_map import WeakMap

_ID = "double-activation"
_SQUASHES = {"Softmax": "softmax", "Sigmoid": "sigmoid"}
_LOG_FORMS = {
    **dict.fromkeys(("LogSoftmax", "Logsumexp"), "softmax"),
    **dict.fromkeys(("LogSigmoid", "BinaryCrossEntropyWithLogits"), "sigmoid"),
}
_ACTIVATIONS = _SQUASHES | _LOG_FORMS
# After these, probabilities are still probabilities.
_KEEPING = (
    *(COPIES | RESHAPES | TRANSPOSES),
    *("Slice", "Select", "Index", "IndexSelect", "MaskedSelect", "Unbind", "Split"),
    *("SplitWithSizes", "Cat", "Stack", "Expand", "Repeat", "Clamp", "ClampMin", "MaskedFill"),
    *("Mean", "Max", "Amax", "NativeDropout"),
)
_EFFECTS = {
    "sigmoid": "A sigmoid of values from 0 to 1 lies between 0.5 and 0.731.",
    "softmax": "A softmax of values from 0 to 1 keeps all classes within a factor of 2.72.",
}
_MAX_NODES_BETWEEN = 256


class DoubleActivation(Check):
    needs = "no loss with a softmax or a sigmoid was seen"

    def start(self) -> None:
        self._makers = NodeMakers(self.run.names)
        # Without gradients there is no graph: each result's memory, its maker and its version.
        self._squashed: WeakMap[UntypedStorage, tuple[Maker, int | None]] = WeakMap()
        # By the node of their input, calls that were given rows that sum to 1.
        self._given_distributions: dict[int | None, str] = {}

    def function_returned(self, call: FunctionCall) -> None:
        self._makers.note(call)
        if call.name not in ("softmax", "sigmoid", "cross_entropy"):
            return
        given = call.argument(0, "input")
        if not is_readable(given) or not given.numel() or not is_readable(call.result):
            return
        if call.name != "cross_entropy":
            if not call.result.requires_grad:
                self._follow_without_graph(call, given)
        elif call.result.requires_grad and given.dim() > 1 and given.shape[1] > 1:
            rows = sample(given, 1)
            if rows.min() >= 0 and are_ones(rows.sum(1)):
                number = internals.sequence_number(autograd_graph.node_of(given))
                self._given_distributions[number] = span(*extremes(rows))

    def _follow_without_graph(self, call: FunctionCall, given: Tensor) -> None:
        first, version = self._squashed.get(given.untyped_storage()) or (None, None)
        maker = maker_of(call, self.run.names)
        is_same = first and first.function == call.name and version == internals.version_of(given)
        if first and is_same and _holds_probabilities(call, given):
            self._report(first, call.name, maker, call.name, _describe(given))
        self._squashed[call.result.untyped_storage()] = maker, internals.version_of(call.result)

    def backward_starts(self, backward: Backward) -> None:
        if not backward.is_close:
            return
        graph = LossGraph(backward.losses)
        for node in graph.of_kind(frozenset(_ACTIVATIONS)):
            self.looked()
            self._examine(node, graph)
        self._makers.forget()
        self._given_distributions.clear()

    def _examine(self, node: Any, graph: LossGraph) -> None:
        given = node.next_functions[0][0]
        if given is None or self._makers.of(given).function == "gumbel_softmax":
            return
        again = _ACTIVATIONS[kind(node)]
        first = self._squash_before(given)
        if first is None:
            values = self._given_distributions.get(internals.sequence_number(given))
            if values is not None and kind(node) == "LogSoftmax":
                self._report_distributions(self._makers.of(node, again), values)
        elif _takes_logits(node, first, graph):
            before, result = _SQUASHES[kind(first)], saved(first, "result")
            evidence = _describe(result) if is_readable(result) else ""
            second = self._makers.of(node, "logsumexp" if kind(node) == "Logsumexp" else again)
            self._report(self._makers.of(first, before), before, second, again, evidence)

    def _squash_before(self, node: Any) -> Any:
        """A softmax or sigmoid, if all of this node's values come from such."""
        found, squashes = [node], []
        for each in found:
            if kind(each) in _SQUASHES and self._makers.of(each).function != "gumbel_softmax":
                squashes.append(each)
            elif len(found) < _MAX_NODES_BETWEEN and self._keeps_probabilities(each):
                found += [source for source, _ in sources(each) if source not in found]
            else:
                return None
        return squashes[0] if squashes else None

    def _keeps_probabilities(self, node: Any) -> bool:
        name = kind(node)
        if name in ("Cat", "Stack"):
            return len(sources(node)) == len(node.next_functions)
        if name == "Div":  # A temperature below 1 makes logits of bounded scores; one above cannot.
            divisor = saved(node, "other")
            is_constant = node.next_functions[1][0] is None
            return is_constant and is_readable(divisor) and not divisor.dim() and bool(divisor >= 1)
        if name == "Mul":
            return self._makers.of(node).function.startswith("dropout")
        return name in _KEEPING or "Pool" in name or name.startswith("Upsample")

    def _report(self, first: Maker, before: str, second: Maker, again: str, values: str) -> None:
        result = f"{again} is applied twice" if before == again else f"a {again} follows a {before}"
        self.report(
            _ID,
            f"{second.described()} expects raw logits, but gets "
            f"probabilities that {first.described()} already made, so "
            f"{result}. That flattens the predictions and their gradients.",
            evidence=[values, _EFFECTS[again]],
            hint=f"Remove the first {before}, so that {code(second.name)} gets the raw logits. "
            "Apply it only where probabilities are needed.",
            origin=first.applied_at or second.applied_at,
            key=first.applied_at or second.applied_at,
        )

    def _report_distributions(self, loss: Maker, values: str) -> None:
        self.report(
            _ID,
            f"{loss.described()} expects raw logits, but gets rows that "
            "are already probabilities, and applies a softmax to them again. That flattens the "
            "predictions and their gradients.",
            evidence=[f"The rows that were sampled hold values of {values}, and each sums to 1."],
            hint="Give it the raw logits, or else the logarithm of the probabilities.",
            origin=loss.applied_at,
            key=loss.applied_at,
        )


def _takes_logits(node: Any, first: Any, graph: LossGraph) -> bool:
    """False for a gate or a pooling, which may well weigh probabilities."""
    if kind(node) == "Logsumexp":
        given = node.next_functions[0][0]
        return any(kind(user) == "Sub" and user in graph.users[given] for user in graph.users[node])
    if kind(node) in _LOG_FORMS or graph.is_logged(node):
        return True
    return kind(node) == kind(first) and _width(node) == _width(first)


def _width(node: Any) -> int | None:
    """How many values a softmax weighs against each other."""
    sizes, dim = shape((node, 0)), setting(node, "dim")
    return sizes[dim] if sizes and dim is not None else None


def _holds_probabilities(call: FunctionCall, given: Tensor) -> bool:
    """An inference tensor keeps no version, so its values have to tell."""
    low, high = extremes(sample(given))
    if low < 0 or high > 1 or call.name == "sigmoid":
        return low >= 0 and high <= 1
    dim = call.argument(1, "dim")
    return isinstance(dim, int) and given.dim() > 0 and are_ones(sample(given, dim).sum(dim))


def _describe(probabilities: Tensor) -> str:
    return (
        f"The first activation's output has shape {format_shape(probabilities.shape)} and values "
        f"of {span(*extremes(sample(probabilities)))}."
    )


CHECK = DoubleActivation
