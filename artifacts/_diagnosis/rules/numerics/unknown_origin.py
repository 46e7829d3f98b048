"""A NaN or Inf that no playback traced: what the recorder saw, and why that is all."""

from ...._records.findings import Finding
from ...._records.steps import BadStep
from ...._values.text import codes
from ...case import Case
from ...provenance.non_finite import find_non_finite_origin, non_finite_parameters
from ...wording import sentence
from ..rule import Rule

_HINT = "Run under `artifacts run` (with `--sync` on a GPU) to have that step run op by op."


def find(case: Case) -> list[Finding]:
    bad, spoiled = case.steps.first_bad, non_finite_parameters(case)
    if find_non_finite_origin(case) is not None or (bad is None and not spoiled):
        return []
    summary = "Some weights are not finite, and the step that spoiled them was not seen."
    why, hint = "", _HINT
    if bad is not None:
        summary = f"The {bad.what} first turned non-finite in step {bad.step}; where is unknown."
        why, hint = _why_unknown(case, bad)
    evidence = [why, f"Not finite now: {codes(spoiled)}." if spoiled else ""]
    return [
        Finding(id="non-finite", severity="warning", summary=summary, evidence=evidence, hint=hint)
    ]


def _why_unknown(case: Case, bad: BadStep) -> tuple[str, str]:
    if bad.read_late:
        return (
            ("That step's loss was finite. " if bad.what == "gradient" else "")
            + f"The {bad.what} was read from the device only after the update, so the weights "
            "that the step met are gone, and it cannot run again as it did.",
            "Run again with `artifacts run --sync` (or `sync=True`), which reads each step's "
            "gradients before the update, to have the op named.",
        )
    if bad.weights_lost:
        return (
            sentence(f"the weights from before its update are gone: {bad.weights_lost}"),
            "Stop the script before the update when the loss or a gradient is not finite, to have "
            "that step run op by op.",
        )
    if case.tapes.birth is not None and case.tapes.birth.outcome == "no-error":
        return (
            "That step stayed finite when it ran again here, so the value may have come from "
            "another rank, a gradient hook or a kernel that is not deterministic.",
            _HINT,
        )
    return "", _HINT


RULE = Rule(ids=("non-finite",), group="numerics", find=find)
