"""The call or the setting that gave a tensor a shape which does not fit."""

from typing import NamedTuple

from ...._records.origins import Trail
from ...._records.tape import CallRecord
from ...._values.text import code
from ...case import Case
from ...provenance.data import SizeChange
from ...provenance.sizes import passed_numbers, trail_of_size
from ...provenance.tape import shape_changes, sources
from ...provenance.trails import weightiest
from ...tape_index import WEIGHT_ROLES, is_loss, is_weight, numbers, sizes
from ...wording import place, placed, shape

RESHAPES = frozenset({"view", "reshape", "unflatten", "expand", "repeat"})
_REARRANGES = RESHAPES | {
    *("flatten", "squeeze", "unsqueeze", "permute", "transpose", "T", "index", "cat", "stack"),
    *("interpolate", "pad", "chunk", "split", "mean", "sum", "argmax", "one_hot"),
}


class Suspect(NamedTuple):
    # None if it is no call, or one that is only worth a mention.
    call: CallRecord | None
    evidence: str
    hint: str
    # Whether the call is surely the mistake.
    is_certain: bool = False
    # The setting that is.
    trail: Trail | None = None


def suspect_of(case: Case, earlier: list[CallRecord], changes: list[SizeChange]) -> Suspect:
    call = case.tape.failing_call
    return (
        _dropped_dimension(case, earlier, changes)
        or _fixed_size(case, [call, *earlier] if call else earlier, changes)
        or _past_a_table(case, changes)
        or _rounded_down(case, earlier)
        or _computed_size(case, call)
        or _last_rearrangement(case, earlier, changes)
        or Suspect(None, "", _general_hint(case, changes))
    )


def _dropped_dimension(
    case: Case, earlier: list[CallRecord], changes: list[SizeChange]
) -> Suspect | None:
    is_new = any(change.size == 1 for change in changes)
    for call, before, after in shape_changes(case.tape, earlier):
        is_bare_squeeze = call.name == "squeeze" and not numbers(call)
        if is_bare_squeeze and 1 in before and (is_new or before[0] == 1):
            lost = "the batch dimension" if before[0] == 1 else "a dimension that is 1 by chance"
            return Suspect(
                call,
                f"The bare `squeeze()` {place(case, call)} turns {shape(before)} into "
                f"{shape(after)}: it also drops {lost}.",
                "Name the dimension to drop, as in `squeeze(-1)`.",
                is_certain=True,
            )
    return None


def _fixed_size(case: Case, calls: list[CallRecord], changes: list[SizeChange]) -> Suspect | None:
    """A reshape to a size that was right for the healthy batches."""
    for call in calls:
        inputs, outputs, wanted = case.tape.inputs(call), case.tape.outputs(call), numbers(call)
        if call.name not in RESHAPES or not inputs:
            continue
        before = sizes(inputs[0])
        for change in changes:
            is_assumed = change.low == change.high and change.low in wanted
            if is_assumed and change.size not in wanted and change.size in before:
                does = f"gets {shape(before)}"
                if outputs:
                    does = f"turns {shape(before)} into {shape(outputs[0].shape)}"
                return Suspect(
                    call,
                    f"The {placed(case, call)} assumes {change.low}, and so {does}.",
                    "Take that size from the tensor, as in `x.view(x.size(0), -1)` or "
                    "`x.flatten(1)`, not from a constant.",
                    is_certain=True,
                )
    return None


def _past_a_table(case: Case, changes: list[SizeChange]) -> Suspect | None:
    """An input that outgrew a table of fixed length, such as position embeddings."""
    operands = case.tape.operands
    grown = [change for change in changes if change.dimension and change.size > change.high]
    met = {size for tensor in operands for size in sizes(tensor)}
    for change in grown:
        for table in sources(case.tape, operands, *WEIGHT_ROLES):
            limit = next((size for size in sizes(table) if change.high <= size < change.size), None)
            if table.name and limit is not None and limit in met and change.low != change.high:
                return Suspect(
                    None,
                    f"{code(table.name)} only covers {limit}.",
                    f"Truncate inputs to {limit}, or build the model for longer ones.",
                    trail=trail_of_size(case, table, sizes(table).index(limit)),
                )
    return None


def _rounded_down(case: Case, earlier: list[CallRecord]) -> Suspect | None:
    """A size that downsampling did not divide evenly, met again by its upsampled self."""
    shapes = [sizes(tensor) for tensor in case.tape.operands[:2]]
    if len(shapes) < 2 or len(shapes[0]) != len(shapes[1]):
        return None
    unequal = [
        (axis, pair)
        for axis, pair in enumerate(zip(*shapes, strict=True))
        if axis > 1 and abs(pair[0] - pair[1]) == 1
    ]
    for call, before, after in shape_changes(case.tape, earlier):
        is_halving = ("pool" in call.name or call.name.startswith("conv")) and len(before) == len(
            after
        ) == len(shapes[0])
        for axis, pair in unequal if is_halving else ():
            if before[axis] % 2 and {before[axis], 2 * after[axis]} == set(pair):
                return Suspect(
                    call,
                    f"{placed(case, call)} halves the odd size {before[axis]} to {after[axis]}, "
                    f"and twice that is {2 * after[axis]}.",
                    "Pad or crop the input to a multiple of the whole downsampling, or resize "
                    "the upsampled tensor to its partner's size.",
                    is_certain=True,
                )
    return None


def _computed_size(case: Case, call: CallRecord | None) -> Suspect | None:
    """A reshape to sizes that come from settings."""
    trail = weightiest(passed_numbers(case))
    if call is None or call.name not in RESHAPES or call.library_site or trail is None:
        return None
    return Suspect(None, "", "Choose sizes whose product fits the number of values.", trail=trail)


def _last_rearrangement(
    case: Case, earlier: list[CallRecord], changes: list[SizeChange]
) -> Suspect | None:
    changed = shape_changes(case.tape, earlier[:6])
    # A library's own reshapes are seldom the mistake.
    own = [op for op in changed if op.call.name in _REARRANGES and not op.call.library_site]
    candidates = own or [op for op in changed if op.call.name not in _REARRANGES]
    if not candidates:
        return None
    call, before, after = candidates[0]
    return Suspect(
        call if own else None,
        f"Before that, {placed(case, call)} turns {shape(before)} into {shape(after)}.",
        _general_hint(case, changes),
    )


def rows_changed(changes: list[SizeChange]) -> bool:
    return any(change.dimension == 0 for change in changes)


def _general_hint(case: Case, changes: list[SizeChange]) -> str:
    call = case.tape.failing_call
    if rows_changed(changes):
        return (
            "Something here is sized for a full batch. Size it from the batch at hand, or pass "
            "`drop_last=True` to the DataLoader."
        )
    if changes:
        return "Bring this input to the shape of the others, or make the model accept both."
    if call is not None and is_loss(call):
        return "Reshape the prediction or the target to what the loss documents."
    if call is not None and not any(map(is_weight, case.tape.operands)):
        return "Give this call the shapes that it documents, where they are made."
    return "Make the layer's size and the shape that reaches it agree."
