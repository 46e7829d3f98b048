"""Tensors whose shapes do not fit, and the line that gave one its shape."""

import math
from typing import NamedTuple

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.data import Change, short_last_batch, size_changes
from ...provenance.tape import Call, Value, history, sources
from ...wording import code, shape
from ..rule import Rule

_ABOUT_SHAPES = (
    r"(?i)\bshapes?\b|\bsizes?\b|batch_size|dimension|\bdims?\b|channels|\b\d-?D\b"
    r"|too many indices|(number of|\d) elements|multi-target"
)
_RESHAPES = frozenset({"view", "reshape", "unflatten", "expand", "repeat"})
_REARRANGES = _RESHAPES | {
    *("flatten", "squeeze", "unsqueeze", "permute", "transpose", "T", "index", "cat", "stack"),
    *("interpolate", "pad", "chunk", "split", "mean", "sum", "argmax", "one_hot"),
}
_RESTRIDES = frozenset(
    {"permute", "transpose", "T", "t", "mT", "index", "expand", "chunk", "split"}
)


class Suspect(NamedTuple):
    call: Call | None
    evidence: str
    hint: str


def find(facts: Case) -> list[Finding]:
    if not facts.says(_ABOUT_SHAPES) or not _is_tensor_error(facts):
        return []
    call, operands = facts.failing_call, facts.operands
    changes = size_changes(facts)
    summary = _summary(facts, call, operands)
    if summary is None:
        return []
    earlier = list(history(operands))
    if call is not None and facts.says(r"size and stride"):
        return [_not_contiguous(facts, call, earlier)]
    suspect = (
        _dropped_dimension(facts, earlier, changes)
        or _fixed_size(facts, [call, *earlier] if call else earlier, changes)
        or _past_a_table(facts, operands, changes)
        or _last_rearrangement(facts, earlier, call)
    )
    weight = next((each for each in operands if each.role == "parameter" and each.name), None)
    module = facts.failing_module or (suspect.call.module if suspect and suspect.call else None)
    inputs = [each for each in sources(operands) if each.role == "input"]
    is_ragged = any(change.dimension == 0 for change in changes)
    evidence = [
        *map(str, changes[:2]),
        suspect and suspect.evidence,
        short_last_batch(facts) if is_ragged else None,
        f"It fails on {facts.quoted(facts.failure_site)}." if _is_news(facts, suspect) else None,
        facts.made_where(weight, None) if weight and not is_ragged else None,
        _inputs_now(inputs) if not changes else None,
        *(facts.made_where(each, None) for each in inputs[:1] if not is_ragged),
    ]
    hint = suspect.hint if suspect else _general_hint(changes)
    return [
        Finding(
            id="shape-mismatch",
            severity="cause",
            module=module,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=hint,
        )
    ]


def _not_contiguous(facts: Case, call: Call, earlier: list[Call]) -> Finding:
    maker = next((each for each in earlier[:4] if each.name in _RESTRIDES), None)
    return Finding(
        id="shape-mismatch",
        severity="cause",
        module=facts.failing_module,
        summary=f"{code(call.name)} {facts.place(call)} got a tensor that is not contiguous in memory.",
        evidence=list(
            filter(
                None, [f"It comes from {code(maker.name)} {facts.place(maker)}." if maker else None]
            )
        ),
        hint="Use `reshape`, which copies when it has to.",
    )


def _is_tensor_error(facts: Case) -> bool:
    """Libraries check shapes in Python too, inside their modules."""
    in_library_module = facts.trace is not None and facts.trace.failing_module is not None
    return facts.raised_by_torch or (in_library_module and not facts.is_own_check)


def _is_news(facts: Case, suspect: Suspect | None) -> bool:
    site = suspect.call.site if suspect and suspect.call else None
    failure = facts.failure_site
    return failure is not None and (site is None or site["line"] != failure["line"])


def _summary(facts: Case, call: Call | None, operands: list[Value]) -> str | None:
    who = facts.culprit_name(call)
    shapes = [each.shape for each in operands]
    if call is None:
        given = facts.failure.get("module_inputs", [])
        shapes = shapes or [each["shape"] for each in given if each.get("shape") is not None]
        if not shapes:
            return None
        first_line = facts.message.partition("\n")[0][:200].rstrip(".")
        return f"{who} cannot take an input of shape {shape(shapes[0])}: {first_line}."
    if (layer := _layer_summary(who, call, shapes)) is not None:
        return layer
    if call.is_loss and len(shapes) > 1:
        return (
            f"{code(call.name)} got a prediction of shape {shape(shapes[0])} and a target of "
            f"shape {shape(shapes[1])}, which do not go together."
        )
    where = f"In {who}, " if facts.failing_module else ""
    if call.name in _RESHAPES and call.numbers and shapes:
        wanted = shape([int(each) for each in call.numbers])
        elements = "" if call.name == "expand" else f" ({math.prod(shapes[0])} values)"
        return f"{where}{code(call.name)} cannot make {wanted} from {shape(shapes[0])}{elements}."
    described = [
        shape(each.shape) + (f" ({code(each.name)})" if each.is_weight else "") for each in operands
    ]
    fit = "shapes {}, which do not fit" if len(shapes) > 1 else "shape {}, which it cannot take"
    return f"{where}{code(call.name)} got {fit.format(wording.listed(described))}."


def _layer_summary(who: str, call: Call, shapes: list[list[int]]) -> str | None:
    if len(shapes) < 2 or not shapes[0] or not shapes[1]:
        return None
    given, weight = shapes[:2]
    whose = f"its input has shape {shape(given)}"
    if call.name == "linear" and given[-1] != weight[-1]:
        return f"{who} got {given[-1]} features and expects {weight[-1]}: {whose}."
    if call.name == "addmm" and len(shapes) == 3 and shapes[1][-1] != shapes[2][0]:
        return f"{who} got {shapes[1][-1]} features and expects {shapes[2][0]}."
    if call.name in ("conv1d", "conv2d", "conv3d") and len(given) >= len(weight) - 1:
        channels, wanted = given[1 - len(weight)], weight[1] * int((call.numbers or [1])[-1])
        if channels != wanted:
            last = ", with the channels last" if given[-1] == wanted else ""
            got = wording.count(channels, "channel")
            return f"{who} got {got} and expects {wanted}: {whose}{last}."
    return None


def _dropped_dimension(facts: Case, earlier: list[Call], changes: list[Change]) -> Suspect | None:
    for call in earlier:
        if call.name == "squeeze" and not call.numbers and call.inputs and call.results:
            before, after = call.inputs[0].shape, call.results[0].shape
            is_new = any(change.size == 1 for change in changes)
            if 1 in before and (is_new or before[0] == 1):
                lost = (
                    "the batch dimension" if before[0] == 1 else "a dimension that is 1 by chance"
                )
                return Suspect(
                    call,
                    f"The bare `squeeze()` {facts.place(call)} turns {shape(before)} into "
                    f"{shape(after)}: it also drops {lost}.",
                    "Name the dimension to drop, as in `squeeze(-1)`.",
                )
    return None


def _fixed_size(facts: Case, calls: list[Call], changes: list[Change]) -> Suspect | None:
    """A reshape to a size that was right for the healthy batches."""
    for call in calls:
        for change in changes if call.name in _RESHAPES and call.inputs else ():
            is_assumed = change.low == change.high and change.low in call.numbers
            if (
                is_assumed
                and change.size not in call.numbers
                and change.size in call.inputs[0].shape
            ):
                made = f" into {shape(call.results[0].shape)}" if call.results else ""
                verb = "turns" if made else "gets"
                return Suspect(
                    call,
                    f"The {code(call.name)} {facts.place(call)} assumes {change.low}, and so "
                    f"{verb} {shape(call.inputs[0].shape)}{made}.",
                    "Take that size from the tensor, as in `x.view(x.size(0), -1)` or "
                    "`x.flatten(1)`, not from a constant.",
                )
    return None


def _past_a_table(facts: Case, operands: list[Value], changes: list[Change]) -> Suspect | None:
    """An input that outgrew a table of fixed length, such as position embeddings."""
    grown = [each for each in changes if each.dimension and each.size > each.high]
    sizes = {size for each in operands for size in each.shape}
    for change in grown:
        for table in (each for each in sources(operands) if each.is_weight and each.name):
            limits = [size for size in table.shape if change.high <= size < change.size]
            if limits and limits[0] in sizes and change.low != change.high:
                names = facts.settings_equal_to(limits[0], f"{table.name} max len position seq")
                setting = f", set by {wording.codes(names)}" if names else ""
                return Suspect(
                    None,
                    f"{code(table.name)} only covers {limits[0]}{setting}.",
                    f"Truncate inputs to {limits[0]}, or build the model for longer ones.",
                )
    return None


def _last_rearrangement(facts: Case, earlier: list[Call], failing: Call | None) -> Suspect | None:
    changed = [
        call
        for call in earlier[:6]
        if call.inputs and call.results and call.inputs[0].shape != call.results[0].shape
        # A library's own reshapes are seldom the mistake.
        if call.library_site is None or call.name not in _REARRANGES
    ]
    call = next((each for each in changed if each.name in _REARRANGES), None)
    if call is None and not changed:
        return None
    call = call or changed[0]
    blamed = call if call.name in _REARRANGES else None
    return Suspect(
        blamed,
        f"Before that, {code(call.name)} {facts.place(call)} turns "
        f"{shape(call.inputs[0].shape)} into {shape(call.results[0].shape)}.",
        _general_hint(size_changes(facts), failing),
    )


def _inputs_now(inputs: list[Value]) -> str | None:
    described = [f"{each.label} with shape {shape(each.shape)}" for each in inputs[:3]]
    return f"The step began from {wording.listed(described)}." if described else None


def _general_hint(changes: list[Change], call: Call | None = None) -> str:
    if any(change.dimension == 0 for change in changes):
        return (
            "Something here is sized for a full batch. Size it from the batch at hand, or pass "
            "`drop_last=True` to the DataLoader."
        )
    if changes:
        return "Bring this input to the shape of the others, or make the model accept both."
    if call is not None and call.is_loss:
        return "Reshape the prediction or the target to what the loss documents."
    return "Make the layer's size and the shape that reaches it agree."


RULE = Rule(("shape-mismatch",), "errors", find)
