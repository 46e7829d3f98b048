"""A loss that needs log-probabilities, and is given probabilities or raw logits."""

from typing import Any, NamedTuple

from ..._torch import autograd_graph, internals
from ..._torch.graph_nodes import kind, sources
from ..._values.text import code, span
from .measuring.elements import is_readable
from .measuring.loss_graph import (
    COPIES,
    RESHAPES,
    TRANSPOSES,
    LossGraph,
    extremes,
    sample,
    upstream,
)
from .measuring.node_makers import Maker, NodeMakers, maker_of
from .watching.check import Check
from .watching.events import Backward, FunctionCall

_ID = "not-log-probabilities"
_LOSSES = frozenset({"nll_loss", "kl_div", "ctc_loss"})
_SAME_VALUES = COPIES | RESHAPES | TRANSPOSES | {"Slice", "Select", "Index"}
# `log(p + eps)` can be a little above 0.
_CLEARLY_POSITIVE = 0.01
_MAX_CALLS_IN_A_PASS = 8


class _Suspect(NamedTuple):
    loss: Maker
    given_node: int | None
    low: float
    high: float


class LogProbabilities(Check):
    needs = "no nll_loss, kl_div or ctc_loss was seen"

    def start(self) -> None:
        self._makers = NodeMakers(self.run.names)
        # By the node of the loss's result.
        self._suspects: dict[int | None, _Suspect] = {}
        self._calls = 0

    def function_returned(self, call: FunctionCall) -> None:
        if call.name in ("softmax", "sigmoid"):
            self._makers.note(call)
        if call.name not in _LOSSES or self._calls >= _MAX_CALLS_IN_A_PASS:
            return
        given = call.argument(0, "log_probs" if call.name == "ctc_loss" else "input")
        if not is_readable(given) or not (given.numel() and given.requires_grad):
            return
        if (node := autograd_graph.node_of(call.result)) is None:
            return
        self._calls += 1
        self.looked()
        low, high = extremes(sample(given))
        if high > (0 if low >= 0 else _CLEARLY_POSITIVE):
            given_node = internals.sequence_number(autograd_graph.node_of(given))
            suspect = _Suspect(maker_of(call, self.run.names), given_node, low, high)
            self._suspects[internals.sequence_number(node)] = suspect

    def backward_starts(self, backward: Backward) -> None:
        if self._suspects:
            graph = LossGraph(backward.losses)
            by_number = {internals.sequence_number(node): node for node in graph.users}
            for number, suspect in self._suspects.items():
                node, given = by_number.get(number), by_number.get(suspect.given_node)
                if node is None or given is None:
                    continue
                chain = upstream(given, _SAME_VALUES)
                if suspect.loss.function != "nll_loss" or not _is_a_gather(node, chain, graph):
                    self._report(suspect, chain[-1])
            self._suspects.clear()
        self._calls = 0
        self._makers.forget()

    def _report(self, suspect: _Suspect, source: Any) -> None:
        loss = suspect.loss
        what, origin = "values above 0, which may be raw logits", loss.applied_at
        hint = "Apply `log_softmax` over the classes first"
        if kind(source) in ("Softmax", "Sigmoid"):
            maker = self._makers.of(source, kind(source).lower())
            what = f"probabilities from {maker.described()}"
            origin = maker.applied_at or origin
            hint = f"Use `log_softmax` in place of {code(maker.name)} for this input"
        elif suspect.low >= 0 and suspect.high <= 1:
            what = "values from 0 to 1, which may be probabilities"
            hint = "Take their logarithm first"
        other = ", or give `cross_entropy` the raw logits" if loss.function == "nll_loss" else ""
        self.report(
            _ID,
            f"{loss.described()} expects log-probabilities, but gets "
            f"{what}. It takes no logarithm itself, so it minimizes something else than it should, "
            "and may go negative.",
            evidence=[
                f"Its input holds values of {span(suspect.low, suspect.high)}; a log-probability "
                "is never above 0."
            ],
            hint=f"{hint}{other}.",
            origin=origin,
            key=loss.applied_at,
        )


def _is_a_gather(node: Any, chain: list[Any], graph: LossGraph) -> bool:
    """Whether `nll_loss` only picks values for a loss that is written out around it."""

    def only_weighs(user: Any) -> bool:
        if kind(user) in ("Add", "Stack"):
            return len(sources(user)) == len(user.next_functions)
        return kind(user) in ("Mul", "Div", "Mean", "Sum") or kind(user) in COPIES | RESHAPES

    is_used_again = any(len(graph.users.get(each, ())) > 1 for each in chain)
    return is_used_again or any(True for _ in graph.downstream(node, only_weighs))


CHECK = LogProbabilities
