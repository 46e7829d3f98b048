"""A softmax over another dimension than the one in which the loss has its classes."""

import math
from collections import Counter
from typing import Any

from torch import Tensor

from ..._torch import internals
from ..._torch.graph_nodes import kind, saved, shape
from ..._values.text import format_shape, span
from .measuring.class_axis import POINTWISE, Axis, Reading, counts_up, follow, readings
from .measuring.elements import is_readable
from .measuring.loss_graph import (
    COPIES,
    RESHAPES,
    SOFTMAXES,
    TRANSPOSES,
    LossGraph,
    extremes,
    sample,
    upstream,
)
from .measuring.node_makers import Maker, NodeMakers, maker_of
from .watching.check import Check
from .watching.events import Backward, FunctionCall
from .watching.weak_map import WeakMap

_ID = "softmax-dimension"
# A small batch's target may sum to 1 the wrong way by chance.
_PASSES_TO_BE_SURE = 3
_SAME_SCORES = POINTWISE | RESHAPES | TRANSPOSES


class SoftmaxDimension(Check):
    needs = "no loss that reads classes from a softmax was seen"

    def start(self) -> None:
        self._makers = NodeMakers(self.run.names)
        self._soft_targets: WeakMap[Tensor, Maker] = WeakMap()
        self._sightings: Counter[Maker] = Counter()
        self._seen_now: set[Maker] = set()
        self._has_had_classes: set[Maker] = set()

    def function_returned(self, call: FunctionCall) -> None:
        self._makers.note(call)
        if call.name == "softmax" and is_readable(call.result) and not call.result.requires_grad:
            self._soft_targets[call.result] = maker_of(call, self.run.names)

    def backward_starts(self, backward: Backward) -> None:
        if not backward.is_close:
            return
        graph = LossGraph(backward.losses)
        for reading in readings(graph):
            self.looked()
            self._examine(reading, graph)
        self._makers.forget()
        self._seen_now.clear()

    def _examine(self, reading: Reading, graph: LossGraph) -> None:
        axis = reading.classes
        if axis.dim == axis.normalized:
            if axis.sizes[axis.dim] == 1:
                self._report_one_class(axis)
                return
            self._has_had_classes.add(self._maker(axis.softmax))
            if _has_features_last(axis) and _has_real_labels(reading, len(axis.sizes) - 1):
                self._report_features_last(reading)
            # `cross_entropy` normalizes again, whatever it is given.
            earlier = follow(axis.softmax.next_functions[0], axis.dim)
            if earlier is None or not earlier.is_logged or earlier.dim == earlier.normalized:
                return
            reading, axis = reading._replace(classes=earlier), earlier
        is_classified = reading.target is not None or kind(reading.reader) == "CtcLoss"
        is_classified = is_classified or _has_real_labels(reading, axis.normalized)
        if is_classified and axis.sizes[axis.dim] > 1 and not _goes_both_ways(axis, graph):
            self._report_other_dimension(reading)

    def _maker(self, softmax: Any) -> Maker:
        return self._makers.of(softmax, "softmax" if kind(softmax) == "Softmax" else "log_softmax")

    def _is_sure(self, maker: Maker) -> bool:
        if maker not in self._seen_now:
            self._seen_now.add(maker)
            self._sightings[maker] += 1
        is_new = not self.has_reported(_ID, maker.set_up_at)
        return is_new and self._sightings[maker] >= _PASSES_TO_BE_SURE

    def _report_other_dimension(self, reading: Reading) -> None:
        axis, maker = reading.classes, self._maker(reading.classes.softmax)
        if not self._is_sure(maker):
            return
        wrong, loss = axis.normalized, self._makers.of(reading.reader)
        target = reading.target
        teacher = next((m for t, m in self._soft_targets.items() if _is_same(t, target)), None)
        if teacher is not None and wrong == len(axis.sizes) - 1:
            self._report_target(axis, maker, teacher)
            return
        why = f"{loss.described()} picks its classes along"
        hint = f"Normalize over the classes: `dim={axis.dim}`."
        if target is not None:
            why = f"the target of {loss.described()} sums to 1 along"
        if maker.function == "cross_entropy":
            hint = f"It takes dimension 1 as the classes: `movedim({axis.dim}, 1)` both arguments."
        rivals = "the samples of a batch" if wrong == 0 else "time steps or positions"
        self.report(
            _ID,
            f"{maker.described(maker.set_up_at)} normalizes over dimension {wrong} of "
            f"scores of shape {format_shape(axis.sizes)}, but {why} dimension {axis.dim}. The "
            f"softmax is over the wrong dimension: its entries, which may be {rivals}, compete in "
            "place of the classes.",
            evidence=[_class_sums(axis)],
            hint=hint,
            origin=maker.set_up_at,
            key=maker.set_up_at,
        )

    def _report_target(self, axis: Axis, maker: Maker, teacher: Maker) -> None:
        self.report(
            _ID,
            f"The soft target from {teacher.described(teacher.set_up_at)} sums to 1 "
            f"along dimension {axis.dim} of {format_shape(axis.sizes)}, but the prediction is "
            f"normalized over dimension {axis.normalized}. One softmax is over the wrong "
            "dimension.",
            evidence=[f"The prediction is from {maker.described(maker.set_up_at)}."],
            hint=f"Normalize both over the classes, which may be `dim={axis.normalized}`.",
            origin=teacher.set_up_at,
            key=maker.set_up_at,
        )

    def _report_one_class(self, axis: Axis) -> None:
        maker = self._maker(axis.softmax)
        if maker in self._has_had_classes or math.prod(axis.sizes) == 1:
            return
        if self._is_sure(maker):
            self.report(
                _ID,
                f"{maker.described(maker.set_up_at)} takes a softmax over dimension "
                f"{axis.dim} of scores of shape {format_shape(axis.sizes)}. That dimension has "
                "size 1, so every probability is 1 whatever the scores, and their gradient is 0.",
                evidence=[f"It had size 1 in all {_PASSES_TO_BE_SURE} passes that were examined."],
                hint="Normalize over the dimension that has a score for each class. For a single "
                "score, use a sigmoid, or `binary_cross_entropy_with_logits` on the raw score.",
                origin=maker.set_up_at,
                key=maker.set_up_at,
            )

    def _report_features_last(self, reading: Reading) -> None:
        axis, maker = reading.classes, self._maker(reading.classes.softmax)
        if maker.function == "cross_entropy" and self._is_sure(maker):
            last = len(axis.sizes) - 1
            self.report(
                _ID,
                f"{maker.described()} takes a softmax over dimension 1 "
                f"of logits of shape {format_shape(axis.sizes)}, but the linear layer that made "
                f"them has its outputs in dimension {last}. If those are the classes, this is the "
                "wrong dimension: positions, such as time steps, are taken for classes.",
                evidence=[f"Both have size {axis.sizes[1]}, so no error is raised."],
                hint="Put the classes in dimension 1: `logits.movedim(-1, 1)`.",
                origin=maker.applied_at,
                key=maker.set_up_at,
            )


def _has_real_labels(reading: Reading, other: int) -> bool:
    """False for a matching, as CLIP's, where the labels fit the other dimension as well."""
    labels, (_, dim, _), sizes = reading.labels, reading.classes, reading.classes.sizes
    if not is_readable(labels) or not labels.numel():
        return False
    if labels.numel() > 1 and counts_up(labels, labels.numel()):
        return False
    count = sizes[dim]
    if count != sizes[other] or labels.numel() % count:
        return True
    ordered = sample(labels.reshape(-1, count), 1).sort(1).values
    return not bool((ordered.diff(dim=1) == 1).all())


def _goes_both_ways(axis: Axis, graph: LossGraph) -> bool:
    """Whether the same scores are normalized again, as in Sinkhorn or a symmetric loss."""

    def scores(softmax: Any) -> Any:
        return upstream(softmax.next_functions[0][0], _SAME_SCORES)[-1]

    own = scores(axis.softmax)
    if kind(own) in SOFTMAXES:
        return True
    return any(
        other is not axis.softmax
        and scores(other) is own
        and (shape((other, 0)), Axis(other, 0, False).normalized) != (axis.sizes, axis.normalized)
        for other in graph.of_kind(SOFTMAXES)
        if shape((other, 0))
    )


def _has_features_last(axis: Axis) -> bool:
    """Whether a linear layer's outputs lie in the last dimension, as large as the classes'."""
    sizes = axis.sizes
    if axis.dim != 1 or len(sizes) < 3 or sizes[1] != sizes[-1]:
        return False
    layer = upstream(axis.softmax.next_functions[0][0], COPIES | RESHAPES)[-1]
    if kind(layer) == "Add":  # The bias, where the layer's input was not contiguous.
        layer = upstream(layer.next_functions[0][0], RESHAPES)[-1]
    rows = (math.prod(sizes[:-1]), sizes[-1])
    return kind(layer) in ("Addmm", "Mm") and shape((layer, 0)) == rows


def _is_same(tensor: Tensor, other: Tensor | None) -> bool:
    return other is not None and internals.storage_key(tensor) == internals.storage_key(other)


def _class_sums(axis: Axis) -> str:
    result = saved(axis.softmax, "result")
    if not is_readable(result):
        return ""
    values = sample(result, axis.dim)
    sums = (values.exp() if kind(axis.softmax) == "LogSoftmax" else values).sum(axis.dim)
    return (
        f"Its probabilities for the {axis.sizes[axis.dim]} classes of one sample add up to "
        f"{span(*extremes(sums))}, where they should sum to 1."
    )


CHECK = SoftmaxDimension
