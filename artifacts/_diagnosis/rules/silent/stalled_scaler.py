"""A loss scaler that skips every update, so that the run goes on and learns nothing."""

from ...._records.findings import Finding
from ...._values.text import number
from ...case import Case
from ...provenance.non_finite import non_finite_parameters
from ..rule import Rule


def find(case: Case) -> list[Finding]:
    stall, bad = case.steps.scaler_stall, case.steps.first_bad
    # Spoiled weights make a scaler skip, and are the news.
    if stall is None or non_finite_parameters(case):
        return []
    is_low = stall.scale is not None and stall.scale <= 1
    if bad is not None and bad.what == "loss":
        hint = "The loss is not finite before it is scaled, so no scale can help. Mend its origin."
    elif is_low:
        hint = "Lowering the scale has not helped. Mend the op that makes the gradients non-finite."
    else:
        hint = "Let the scale fall further, or mend the op that makes the gradients non-finite."
    return [
        Finding(
            id="scaler-stalled",
            severity="warning",
            summary=f"The GradScaler skipped its last {stall.skipped} updates in a row, because "
            "the gradients were not finite.",
            evidence=[
                "" if stall.scale is None else f"Its scale was {number(stall.scale)} at the end.",
                "No optimizer step was ever taken." if case.steps.completed == 0 else "",
            ],
            hint=hint,
        )
    ]


RULE = Rule(ids=("scaler-stalled",), group="silent", find=find)
