"""Finite values outside 0 to 1, where a binary loss wants probabilities."""

from ...._records.findings import Finding
from ...._values.text import span
from ...case import Case
from ...provenance.source import made_where
from ...provenance.tape import origin_of_values
from ...provenance.trails import located
from ...raised import error_says
from ...wording import describe_source, label, placed
from ..rule import Rule

_HINTS = {
    "input": "For raw scores use `binary_cross_entropy_with_logits` (`BCEWithLogitsLoss`), or "
    "apply a sigmoid first.",
    "target": "Scale or map the targets onto 0 to 1.",
}


def find(case: Case) -> list[Finding]:
    stated = error_says(case, r"all elements of (input|target) should be between 0 and 1")
    call = case.tape.failing_call
    if stated is None or call is None or call.name != "binary_cross_entropy":
        return []
    operands = case.tape.inputs(call)
    given = operands[stated[1] == "target"]
    if given.min is None or given.max is None or (given.min >= 0 and given.max <= 1):
        return []  # A NaN, which has rules of its own.
    origin = origin_of_values(case.tape, given)
    maker = origin.call if origin.kind == "op" else None
    made = made_where(case, origin.tensor, call.site) if origin.tensor and not maker else None
    made_at = made.site if made else None
    noun = "targets" if stated[1] == "target" else "predictions"
    finding = Finding(
        id="not-a-probability",
        severity="cause",
        module=case.failing_module,
        summary=f"The {noun} of {placed(case, call)} run from {span(given.min, given.max)}, and "
        "must lie between 0 and 1.",
        evidence=[
            f"They come from {placed(case, maker) if maker else label(case.tape, origin.tensor)}.",
            describe_source(case, made),
        ],
        hint=_HINTS[stated[1]],
    )
    # Raw scores are no fault of the layer that makes them.
    return [located(case, finding, call.site if noun == "predictions" else made_at)]


RULE = Rule(ids=("not-a-probability",), group="errors", find=find)
