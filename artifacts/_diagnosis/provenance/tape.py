"""Follows tensors through a tape, to the op and line that made them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..._records.tape import CallRecord, Role, TensorRecord
from ..tape_index import TapeIndex, sizes
from .origin import Origin

_KEEP_VALUES = ("view", "reshape", "flatten", "contiguous", "to", "long", "squeeze", "unsqueeze")

# Whether a call merely passed on what is being followed, from this input.
Inherits = Callable[[CallRecord, TensorRecord], bool]


class ShapeChange(NamedTuple):
    """A call, and the shapes of its first input and its first output."""

    call: CallRecord
    before: list[int]
    after: list[int]


def history(tape: TapeIndex, tensors: Iterable[TensorRecord]) -> list[CallRecord]:
    """The calls that led to these tensors, nearest first."""
    calls = _makers(tape, tensors)
    for call in calls:  # Grows as it is walked.
        calls += [maker for maker in _makers(tape, tape.inputs(call)) if maker not in calls]
    return calls


def sources(tape: TapeIndex, tensors: list[TensorRecord], *roles: Role) -> list[TensorRecord]:
    """The tensors in these roles that the given ones are, or were computed from, nearest first."""
    earlier = (tensor for call in history(tape, tensors) for tensor in tape.inputs(call))
    return [tensor for tensor in dict.fromkeys((*tensors, *earlier)) if tensor.role in roles]


def first_user(tape: TapeIndex, tensor: TensorRecord) -> CallRecord | None:
    return next((call for call in tape.record.calls if tensor in tape.inputs(call)), None)


def follow(
    tape: TapeIndex, tensor: TensorRecord, inherits: Inherits, user: CallRecord | None = None
) -> Origin:
    """Go upstream from a tensor that `user` took, for as long as its makers only inherited."""
    while (call := tape.maker(tensor)) is not None:
        upstream = next((given for given in tape.inputs(call) if inherits(call, given)), None)
        if upstream is None:
            return Origin("op", call=call, site=call.site, tensor=tensor)
        tensor, user = upstream, call
    return Origin("outside", call=user, tensor=tensor)


def origin_of_values(tape: TapeIndex, tensor: TensorRecord) -> Origin:
    """Where the same values were, before they were merely reshaped or moved."""
    return follow(tape, tensor, lambda call, _given: call.name in _KEEP_VALUES)


def shape_changes(tape: TapeIndex, calls: list[CallRecord]) -> list[ShapeChange]:
    changes = []
    for call in calls:
        inputs, outputs = tape.inputs(call), tape.outputs(call)
        if inputs and outputs and sizes(inputs[0]) != sizes(outputs[0]):
            changes.append(ShapeChange(call, sizes(inputs[0]), sizes(outputs[0])))
    return changes


def takes_gradients(tape: TapeIndex, call: CallRecord) -> bool:
    return any(tensor.requires_grad for tensor in tape.inputs(call))


def cuts_the_graph(tape: TapeIndex, call: CallRecord) -> bool:
    passes_them_on = any(tensor.requires_grad for tensor in tape.outputs(call))
    return takes_gradients(tape, call) and not passes_them_on


def _makers(tape: TapeIndex, tensors: Iterable[TensorRecord]) -> list[CallRecord]:
    return list(dict.fromkeys(filter(None, map(tape.maker, tensors))))
