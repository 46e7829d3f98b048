"""Broadcasts that raise no error, and compare every row with every other."""

import math

from ...._records.findings import Finding
from ...case import Case
from ...provenance.tape import Call, Value
from ...wording import code, shape
from ..rule import Rule, cause_if

_ADDS_A_DIMENSION = frozenset({"unsqueeze", "index", "view", "reshape", "T", "t", "transpose"})


def find(facts: Case) -> list[Finding]:
    if facts.last is None:
        return []
    calls = [facts.last.calls[index] for index in facts.last.data["broadcasts"]]
    accidents = [call for call in calls if call.library_site is None and is_accidental(call)]
    if not accidents:
        return []
    call = accidents[0]
    first, second = call.inputs[:2]
    # A wrong loss explains a script that stops over its results, and no other failure.
    is_cause = facts.is_own_check and (call.is_loss or call.module is None)
    return [
        Finding(
            id="silent-broadcast",
            severity=cause_if(is_cause),
            module=call.module,
            summary=f"{code(call.name)} {facts.place(call)} broadcasts {shape(first.shape)} against "
            f"{shape(second.shape)}, so it pairs every row with every other.",
            evidence=list(
                filter(
                    None, [f"The result has shape {shape(broadcast(first.shape, second.shape))}."]
                )
            ),
            hint="Give both the same shape, with `squeeze(-1)` or `[:, None]` on one of them.",
        )
    ]


def is_accidental(call: Call) -> bool:
    """A column against a row is on purpose when the line itself made the column."""
    if len(call.inputs) < 2:
        return False
    first, second = call.inputs[:2]
    result = broadcast(first.shape, second.shape)
    if result is None or not 1 < math.prod(first.shape) == math.prod(second.shape):
        return False
    if math.prod(result) == math.prod(first.shape):
        return False
    if call.is_loss:
        return True
    return len(first.shape) != len(second.shape) and not any(map(_was_shaped, (first, second)))


def _was_shaped(value: Value) -> bool:
    maker = value.made_by
    if maker is None or not maker.inputs:
        return False
    keeps_dimension = any(each.name == "keepdim" for each in maker.given)
    grew = len(value.shape) > len(maker.inputs[0].shape)
    return keeps_dimension or (maker.name in _ADDS_A_DIMENSION and grew)


def broadcast(first: list[int], second: list[int]) -> list[int] | None:
    rank = max(len(first), len(second))
    padded = [[1] * (rank - len(each)) + each for each in (first, second)]
    pairs = list(zip(*padded, strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return [b if a == 1 else a for a, b in pairs]


RULE = Rule(("silent-broadcast",), "silent", find)
