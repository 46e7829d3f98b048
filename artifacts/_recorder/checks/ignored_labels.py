"""A loss that has nothing to learn from, because every label is ignored or masked."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..._host.sites import Site
from ..._torch.graph_nodes import kind, saved, setting, shape, sources
from ..._values.text import format_shape, number, plural
from .measuring.elements import is_readable
from .measuring.loss_graph import LABEL_LOSSES, LossGraph
from .measuring.node_makers import NodeMakers
from .watching.check import Check
from .watching.events import Backward, FunctionCall
from .watching.wording import line

_ID = "labels-ignored"
# How many passes in a row have to be empty. At the end of a run, `_FEWEST` do if none had labels.
_FEWEST = 3
_FROM_THE_START = 8
_AFTER_LABELS = 32
# A mask may be a confidence that has yet to grow, or a sparse reward.
_OF_A_MASK = 256
# One task of several may come late, so only the end of the run can tell. Following costs a sync.
_LONGEST_FOLLOWED = 2000
_MAX_TERMS = 16
_MASKING = frozenset({"Mul", "MaskedFill", "Where", "Index", "MaskedSelect"})
_LABELS_HINT = (
    "Look at the line that masks the labels: its condition may be inverted, or the padding id may "
    "be a real token. Only positions that must not be learned should hold the `ignore_index`."
)


@dataclass
class _Emptiness:
    """Something that has been so in every pass since it was first seen."""

    # The summary's start, and what follows from it.
    subject: str
    effect: str
    evidence: str
    hint: str
    origin: Site | None
    # None to wait for the end of the run.
    needed: int | None
    is_from_start: bool
    passes: int = 0


class IgnoredLabels(Check):
    needs = "no backward pass was seen"

    def start(self) -> None:
        self._makers = NodeMakers(self.run.names)
        self._open: dict[object, _Emptiness] = {}

    def function_returned(self, call: FunctionCall) -> None:
        if call.name in ("cross_entropy", "nll_loss"):
            self._makers.note(call)

    def backward_starts(self, backward: Backward) -> None:
        if not (backward.is_close or self._open):
            return
        if not self.has_reported(_ID):
            self.looked()
            self._open = {
                key: self._open.get(key, new) for key, new in self._empty(backward).items()
            }
        self._makers.forget()
        for key, emptiness in list(self._open.items()):
            emptiness.passes += 1
            if emptiness.passes == emptiness.needed:
                self._report(emptiness)
            elif emptiness.passes > _LONGEST_FOLLOWED:
                del self._open[key]

    def conclude(self) -> None:
        for emptiness in list(self._open.values()):
            fewest = _AFTER_LABELS if emptiness.needed is None else _FEWEST
            if emptiness.is_from_start and emptiness.passes >= fewest:
                self._report(emptiness)

    def _empty(self, backward: Backward) -> dict[object, _Emptiness]:
        graph = LossGraph(backward.losses)
        terms = graph.of_kind(LABEL_LOSSES)
        followed = {
            place: node
            for place, node in enumerate(terms[:_MAX_TERMS])
            if is_readable(saved(node, "target"))
        }
        if terms and not followed:
            self.cannot_run("the labels that the loss saved could not be read")
        may_begin = backward.number == 0
        empty = {place: node for place, node in followed.items() if _ignores_all(node)}
        are_all_empty = bool(empty) and len(empty) == len(terms)
        may_be_masked = may_begin or "mask" in self._open
        value = _if_blank(backward.losses) if are_all_empty or may_be_masked else None
        if value is not None:
            if are_all_empty:
                return {"all": self._all_ignored(terms[0], backward, value)}
            if masked := self._all_masked(graph, backward, value):
                return {"mask": masked}
        found: dict[object, _Emptiness] = {}
        for place, node in followed.items():
            key = (place, len(terms), place in empty)
            if not may_begin and key not in self._open:
                continue
            if place in empty:
                found[key] = self._all_ignored(node, backward, None)
            elif _leaves_one_class(node):
                found[key] = self._one_class_left(node)
        return found

    def _all_ignored(self, node: Any, backward: Backward, value: float | None) -> _Emptiness:
        """`value` is the whole loss's, if no other term adds to it."""
        maker, ignored = self._makers.of(node), setting(node, "ignore_index")
        labels = saved(node, "target")
        count = 0 if labels is None else labels.numel()
        # Under a trainer the user's nearest line only starts it.
        is_trainers = maker.is_in_library and maker.applied_at == backward.site
        is_first = backward.number == 0
        return _Emptiness(
            subject=f"Every label given to {maker.described()} is the `ignore_index`, {ignored}",
            effect="this term of the loss teaches nothing"
            if value is None
            else f"the loss is {number(value)} and nothing is learned from the labels",
            evidence=f"In backward pass {backward.number + 1}, all {count:,} labels were ignored.",
            hint=_LABELS_HINT,
            origin=None if is_trainers else maker.applied_at,
            needed=None if value is None else _FROM_THE_START if is_first else _AFTER_LABELS,
            is_from_start=is_first,
        )

    def _all_masked(self, graph: LossGraph, backward: Backward, value: float) -> _Emptiness | None:
        for node in graph.of_kind(_MASKING)[:_MAX_TERMS]:
            if mask := _describe_empty_mask(node):
                site = self.run.names.site_of_node(node)
                site = None if site == backward.site else site
                where = f" on {line(site)}" if site else ""
                return _Emptiness(
                    subject=f"Every position of the loss is masked out{where}",
                    effect=f"all labels are ignored, the loss is {number(value)} and nothing is "
                    "learned",
                    evidence=f"In the first pass, {mask}.",
                    hint="Look at the line that makes the mask or the weights: its condition may "
                    "be inverted, or compare with the wrong value.",
                    origin=site,
                    needed=_FROM_THE_START * 3 if math.isnan(value) else _OF_A_MASK,
                    is_from_start=True,
                )
        return None

    def _one_class_left(self, node: Any) -> _Emptiness:
        maker, ignored = self._makers.of(node), setting(node, "ignore_index")
        return _Emptiness(
            subject=f"The `ignore_index` of {maker.described(maker.set_up_at)} is {ignored}, which "
            "is one of its only two classes",
            effect=f"every label that counts is {1 - ignored}, and the model learns only that",
            evidence="Its scores have 2 classes, and the labels of one of them are ignored.",
            hint="Leave `ignore_index` at -100, and mark only padding with that.",
            origin=maker.set_up_at,
            needed=_FEWEST,
            is_from_start=True,
        )

    def _report(self, emptiness: _Emptiness) -> None:
        passes = plural(emptiness.passes, "backward pass")
        when = f"the first {passes}" if emptiness.is_from_start else f"{passes} in a row"
        self.report(
            _ID,
            f"{emptiness.subject}, in each of {when}. So {emptiness.effect}.",
            evidence=[emptiness.evidence],
            hint=emptiness.hint,
            origin=emptiness.origin,
        )
        self._open.clear()


def _ignores_all(node: Any) -> bool:
    labels = saved(node, "target")
    if labels is None or not labels.numel():
        return False
    low, high = labels.aminmax()
    return bool(int(low) == setting(node, "ignore_index") and high == low)


def _leaves_one_class(node: Any) -> bool:
    sizes = shape(node.next_functions[0]) or ()
    return sizes[1:2] == (2,) and setting(node, "ignore_index") in (0, 1)


def _if_blank(losses: list[Tensor]) -> float | None:
    """The loss, if it is 0 or NaN."""
    if len(losses) != 1 or not is_readable(losses[0]) or losses[0].numel() != 1:
        return None
    value = float(losses[0].detach())
    return value if value == 0 or math.isnan(value) else None


def _describe_empty_mask(node: Any) -> str:
    """Empty unless the node lets none of its operand's values through."""
    sizes, is_first = shape((node, 0)), node.next_functions[0][0] is not None
    if sizes is None or len(sources(node)) != 1:
        return ""
    if kind(node) in ("Index", "MaskedSelect"):
        given = format_shape(shape(sources(node)[0]))
        return f"the mask selected none of the values of shape {given}" if 0 in sizes else ""
    names = {"Mul": "other" if is_first else "self", "MaskedFill": "mask", "Where": "condition"}
    mask = saved(node, names[kind(node)])
    if not is_readable(mask) or mask.numel() < 2:
        return ""
    hides_where_true = kind(node) == "MaskedFill" or (kind(node) == "Where" and not is_first)
    if not (mask.all() if hides_where_true else not mask.any()):
        return ""
    state = "True" if hides_where_true else "zero"
    return f"the mask of shape {format_shape(mask.shape)} was all {state}"


CHECK = IgnoredLabels
