"""Broadcasts that raise no error, and compare every row with every other."""

from ...._records.findings import Finding
from ...case import Case
from ...provenance.broadcasts import broadcast, is_accidental_broadcast
from ...raised import stopped_by_own_check
from ...tape_index import is_loss, sizes
from ...wording import SAME_SHAPE_HINT, placed, shape
from ..rule import Rule, cause_if


def find(case: Case) -> list[Finding]:
    tape = case.last_tape
    accidents = [
        call
        for call in map(tape.call, tape.record.broadcasts)
        if call and call.library_site is None and is_accidental_broadcast(tape, call)
    ]
    if not accidents:
        return []
    call = accidents[0]
    first, second = map(sizes, tape.inputs(call)[:2])
    # A wrong loss explains a script that stops over its results, and no other failure.
    is_cause = stopped_by_own_check(case) and (is_loss(call) or call.module is None)
    return [
        Finding(
            id="silent-broadcast",
            severity=cause_if(is_cause),
            module=call.module,
            summary=f"{placed(case, call)} broadcasts {shape(first)} against {shape(second)}, so "
            "it pairs every row with every other.",
            evidence=[f"The result has shape {shape(broadcast(first, second))}."],
            hint=SAME_SHAPE_HINT,
        )
    ]


RULE = Rule(ids=("silent-broadcast",), group="silent", find=find)
