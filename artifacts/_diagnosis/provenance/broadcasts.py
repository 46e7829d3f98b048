"""What two shapes broadcast to, and whether that was meant."""

import math

from ..._records.tape import CallRecord, TensorRecord
from ..tape_index import TapeIndex, argument_named, is_loss, sizes

_ADDS_A_DIMENSION = frozenset({"unsqueeze", "index", "view", "reshape", "T", "t", "transpose"})
_KEEPS_VALUES = _ADDS_A_DIMENSION | {"squeeze", "flatten", "detach", "clone", "contiguous"}


def broadcast(first: list[int], second: list[int]) -> list[int] | None:
    rank = max(len(first), len(second))
    padded = [[1] * (rank - len(shape)) + shape for shape in (first, second)]
    pairs = list(zip(*padded, strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return [b if a == 1 else a for a, b in pairs]


def is_accidental_broadcast(tape: TapeIndex, call: CallRecord) -> bool:
    """A column against a row is on purpose when the line itself made the column.

    So it is when both hold a model's scores, as in a ranking loss, or the very same values.
    """
    pair = tape.inputs(call)[:2]
    if len(pair) < 2:
        return False
    first, second = map(sizes, pair)
    result = broadcast(first, second)
    if result is None or not 1 < math.prod(first) == math.prod(second) != math.prod(result):
        return False
    if is_loss(call):
        return True
    if len(first) == len(second) or any(_was_shaped(tape, tensor) for tensor in pair):
        return False
    sources = [_source(tape, tensor) for tensor in pair]
    one, other = map(tape.maker, sources)
    are_both_scores = one and other and one.module is not None and one.module == other.module
    return sources[0] is not sources[1] and not (are_both_scores and call.module is None)


def _source(tape: TapeIndex, tensor: TensorRecord) -> TensorRecord:
    """The tensor that first held these values."""
    while (maker := tape.maker(tensor)) and maker.name in _KEEPS_VALUES:
        if not (inputs := tape.inputs(maker)) or inputs[0].index >= tensor.index:
            break
        tensor = inputs[0]
    return tensor


def _was_shaped(tape: TapeIndex, tensor: TensorRecord) -> bool:
    maker = tape.maker(tensor)
    if maker is None or not (inputs := tape.inputs(maker)):
        return False
    keeps_dimension = argument_named(maker, "keepdim") is not None
    grew = len(sizes(tensor)) > len(sizes(inputs[0]))
    return keeps_dimension or (maker.name in _ADDS_A_DIMENSION and grew)
