"""Tensors whose shapes do not fit, and the line that gave one its shape."""

import math
import re

from ...._records.findings import Finding
from ...._records.origins import Trail
from ...._records.tape import CallRecord, TensorRecord
from ...._values.text import code, listed
from ...case import Case
from ...provenance.data import SizeChange, loader_of_short_batch, size_changes
from ...provenance.experiment import shape_is_cleared
from ...provenance.sizes import passed_numbers, trail_of_size
from ...provenance.source import made_where
from ...provenance.tape import history, sources
from ...provenance.trails import located, traced
from ...raised import error_message, error_says, is_tensor_error
from ...tape_index import is_loss, is_weight, numbers, sizes
from ...trail_wording import explained, size_told
from ...wording import (
    count,
    culprit,
    describe_last_batch,
    describe_size_change,
    describe_source,
    failing_line,
    label,
    placed,
    shape,
)
from ..rule import Rule
from .shape_suspects import RESHAPES, Suspect, rows_changed, suspect_of

_ABOUT_SHAPES = (
    r"(?i)\bshapes?\b|\bsizes?\b|batch_size|dimension|\bdims?\b|channels|\b\d-?D\b"
    r"|too many indices|(number of|\d) elements|multi-target"
)
_RESTRIDES = frozenset(
    {"permute", "transpose", "T", "t", "mT", "index", "expand", "chunk", "split"}
)
_CHANNELS_FIRST = "Put the channels before the other sizes, as `x.movedim(-1, 1)` does."
_INPUT_SIZES = (
    "in_features",
    "in_channels",
    "num_features",
    "num_channels",
    "input_size",
    "embed_dim",
)


def find(case: Case) -> list[Finding]:
    if not error_says(case, _ABOUT_SHAPES) or not is_tensor_error(case):
        return []
    call = case.tape.failing_call
    summary = _summary(case, call) if call else _summary_without_call(case)
    if summary is None:
        return []
    earlier = history(case.tape, case.tape.operands)
    if call is not None and error_says(case, r"size and stride"):
        return [_not_contiguous(case, call, earlier)]
    changes = size_changes(case)
    suspect = suspect_of(case, earlier, changes)
    finding = Finding(
        id="shape-mismatch",
        severity="cause",
        module=case.failing_module or (suspect.call.module if suspect.call else None),
        summary=summary,
        evidence=_evidence(case, suspect, changes),
        hint=_CHANNELS_FIRST if summary.endswith("channels last.") else suspect.hint,
    )
    if summary.endswith("channels last."):
        return [finding]
    if suspect.is_certain and suspect.call is not None:
        return [located(case, finding, suspect.call.site)]
    expected = [] if changes else [trail for _, trail in _sizes_of_weights(case)]
    return [traced(case, finding, suspect.trail or next(iter(expected), None))]


def _sizes_of_weights(case: Case) -> list[tuple[str, Trail]]:
    """Those that the failing layer expects of its input, and what to call each."""
    call, stated = case.tape.failing_call, re.findall(r"\d+", error_message(case))
    if call is None or call.name not in ("linear", "conv1d", "conv2d", "conv3d"):
        settings = case.origins.layer.items()
        named = [(name, one) for name, one in settings if name in _INPUT_SIZES and one.origin]
        return [
            (f"its {code(name)} of {one.value}", one) for name, one in named if one.value in stated
        ]
    given, weight = case.tape.operands[:2]
    trail, has = trail_of_size(case, weight, 1), sizes(given)[1 - len(sizes(weight)) :][:1]
    is_at_odds = trail is not None and has != [trail.number]
    return [(f"the {trail.value} that it expects", trail)] if trail and is_at_odds else []


def _not_contiguous(case: Case, call: CallRecord, earlier: list[CallRecord]) -> Finding:
    # A slice or a comparison keeps the strides that a transpose has made.
    makers = [before for before in earlier[:6] if before.name in _RESTRIDES]
    maker = min(makers, key=lambda before: before.name == "index", default=None)
    finding = Finding(
        id="shape-mismatch",
        severity="cause",
        module=case.failing_module,
        summary=f"{placed(case, call)} got a tensor that is not contiguous in memory.",
        evidence=[f"It comes from {placed(case, maker)}."] if maker else [],
        hint="Use `reshape`, which copies when it has to.",
    )
    return located(case, finding, None if call.library_site else call.site)


def _summary_without_call(case: Case) -> str | None:
    shapes = [sizes(tensor) for tensor in case.tape.operands]
    shapes += [value.shape for value in case.module_inputs if value.shape is not None]
    if not shapes:
        return None
    first_line = error_message(case).partition("\n")[0][:200].rstrip(".")
    return f"{culprit(case, None)} cannot take an input of shape {shape(shapes[0])}: {first_line}."


def _summary(case: Case, call: CallRecord) -> str | None:
    who, operands = culprit(case, call), case.tape.operands
    shapes = [sizes(tensor) for tensor in operands]
    if (layer := _layer_summary(who, call, shapes)) is not None:
        return layer
    if is_loss(call) and len(shapes) > 1:
        return (
            f"{code(call.name)} got a prediction of shape {shape(shapes[0])} and a target of "
            f"shape {shape(shapes[1])}, which do not go together."
        )
    where = f"In {who}, " if case.failing_module else ""
    if call.name in RESHAPES and numbers(call) and shapes:
        wanted = shape(map(int, numbers(call)))
        elements = "" if call.name == "expand" else f" ({math.prod(shapes[0])} values)"
        fixed = math.prod(int(size) for size in numbers(call) if size != -1)
        is_uneven = -1 in numbers(call) and call.name in ("view", "reshape") and fixed > 1
        uneven = (
            f": that is not a multiple of {fixed}"
            if is_uneven and math.prod(shapes[0]) % fixed
            else ""
        )
        given = f"{shape(shapes[0])}{elements}{uneven}"
        return f"{where}{code(call.name)} cannot make {wanted} from {given}."
    if shape_is_cleared(case):
        return None
    described = [
        shape(tensor.shape) + (f" ({code(tensor.name)})" if is_weight(tensor) else "")
        for tensor in operands
    ]
    are_unlike = any(other != shapes[0] for other in shapes) and all(shapes)
    noun = "shapes" if len(shapes) > 1 else "shape"
    verdict = "do not fit" if are_unlike else "it cannot take"
    return f"{where}{code(call.name)} got {noun} {listed(described)}, which {verdict}."


def _layer_summary(who: str, call: CallRecord, shapes: list[list[int]]) -> str | None:
    if len(shapes) < 2 or not shapes[0] or not shapes[1]:
        return None
    given, weight = shapes[:2]
    whose = f"its input has shape {shape(given)}"
    if call.name == "linear" and given[-1] != weight[-1]:
        return f"{who} got {given[-1]} features and expects {weight[-1]}: {whose}."
    if call.name == "addmm" and len(shapes) == 3 and shapes[1][-1] != shapes[2][0]:
        return f"{who} got {shapes[1][-1]} features and expects {shapes[2][0]}."
    if call.name in ("conv1d", "conv2d", "conv3d") and len(given) >= len(weight) - 1:
        groups = int((numbers(call) or [1])[-1])
        channels, wanted = given[1 - len(weight)], weight[1] * groups
        if channels != wanted:
            last = ", with the channels last" if given[-1] == wanted else ""
            return f"{who} got {count(channels, 'channel')} and expects {wanted}: {whose}{last}."
    return None


def _evidence(case: Case, suspect: Suspect, changes: list[SizeChange]) -> list[str]:
    tape = case.tape
    blamed, failing = suspect.call.site if suspect.call else None, case.failure_site
    fails_elsewhere = failing is not None and (blamed is None or blamed.line != failing.line)
    evidence = [
        *map(describe_size_change, changes[:2]),
        suspect.evidence,
        *_settings(case, suspect),
        describe_last_batch(loader_of_short_batch(case)) if rows_changed(changes) else "",
        f"It fails on {failing_line(case)}." if fails_elsewhere else "",
    ]
    if rows_changed(changes):
        return evidence
    weights = [tensor for tensor in tape.operands if tensor.role == "parameter" and tensor.name]
    inputs = sources(tape, tape.operands, "input")
    named = [tensor for tensor in inputs if tensor.variable or tensor.name]
    began = [f"{label(tape, tensor)} with shape {shape(tensor.shape)}" for tensor in named[:3]]
    return [
        *evidence,
        describe_source(case, made_where(case, weights[0]))
        if weights and not _sizes_of_weights(case)
        else "",
        f"The {tape.record.scope} began from {listed(began)}." if began and not changes else "",
        *_sizes_of_inputs(case, inputs),
        describe_source(case, made_where(case, inputs[0])) if inputs else "",
    ]


def _settings(case: Case, suspect: Suspect) -> list[str]:
    passed = passed_numbers(case)
    if suspect.trail is not None and not any(suspect.trail is one for one in passed):
        return size_told(case, "that size", suspect.trail)
    weights = [size_told(case, name, trail) for name, trail in _sizes_of_weights(case)]
    # One that another was computed from has been told of.
    told = [explained(case, one) for one in passed[:3]]
    return [line for lines in (*weights, *told) for line in lines]


def _sizes_of_inputs(case: Case, inputs: list[TensorRecord]) -> list[str]:
    """Those that the error names. They are only described: an equal number is no link."""
    stated = set(map(int, re.findall(r"\d+", error_message(case).partition("\n")[0])))
    lines = []
    for tensor in inputs[:2]:
        for dimension, size in enumerate(sizes(tensor)):
            trail = trail_of_size(case, tensor, dimension)
            # One that is written where the tensor is made is on a line that is quoted anyway.
            if size in stated and size > 1 and trail and (trail.setting or len(trail.steps) > 1):
                subject = f"the {size} in the shape of {label(case.tape, tensor)}"
                lines += size_told(case, subject, trail)[:1]
    return lines


RULE = Rule(ids=("shape-mismatch",), group="errors", find=find)
