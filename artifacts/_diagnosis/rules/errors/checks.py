"""An `assert` or a `raise` whose condition rests on settings, the user's or a library's."""

import re

from ...._records.findings import Finding
from ...._records.origins import Expression, Trail
from ...._values.text import code, listed
from ...case import Case
from ...provenance.trails import is_chosen, traced, weightiest
from ...raised import is_graph_break
from ...trail_advice import advice
from ...trail_wording import explained, history, state, told
from ...wording import quoted, sentence
from ..rule import Rule
from .values import adds_to_the_error, out_of_order, use_of

_MAX_CHOICES = 8


def find(case: Case) -> list[Finding]:
    operands = [one for one in case.origins.suspects if one.suspicion == "check"]
    expression, blamed = case.origins.expression, weightiest(operands)
    if expression is None or blamed is None or is_graph_break(case):
        return []
    if not any(adds_to_the_error(case, operand) for operand in operands):
        return []
    others = [operand for operand in operands if operand is not blamed]
    if expression.is_check and not _rests_on_settings(expression, case):
        return []
    choices = listed(expression.choices, _MAX_CHOICES)
    evidence = [
        f"It accepts {choices}." if choices else "",
        *history(case, blamed),
        *(line for other in others for line in explained(case, other)),
    ]
    if expression.is_check:
        values = _worked(expression) or listed(map(state, operands))
        verdict = "holds" if expression.is_true else "is false"
        summary = sentence(f"the script stops because {code(expression.code)} {verdict}: {values}")
        evidence = [told(case, blamed), *evidence, f"That is {quoted(case, expression.site)}."]
    else:
        summary, evidence = told(case, blamed), [*evidence, use_of(case, blamed)]
    finding = Finding(
        id="failed-check" if expression.is_check else "bad-value",
        severity="cause",
        module=case.failing_module,
        summary=summary,
        evidence=evidence,
        hint=advice(blamed, *others),
    )
    return [out_of_order(case, finding, blamed) or traced(case, finding, blamed)]


def _rests_on_settings(expression: Expression, case: Case) -> bool:
    """A check of a score or of a count has a threshold, but that is not why it fails."""
    results = [one for one in case.origins.suspects if not is_chosen(one)]
    is_a_bound = re.search(r"[<>]", expression.code) is not None

    def is_a_size(trail: Trail) -> bool:
        written = " ".join((trail.name, *(step.code for step in trail.steps)))
        is_of_a_tensor = re.search(r"\.(shape|size\(|n?dim)", written) is not None
        return bool(trail.value) and (is_of_a_tensor or ("len(" in written and not is_a_bound))

    return all(map(is_a_size, results))


def _worked(expression: Expression) -> str:
    return listed(f"{part.worked} is {part.value}" for part in expression.parts[:1] if part.worked)


RULE = Rule(ids=("failed-check", "bad-value"), group="errors", find=find)
