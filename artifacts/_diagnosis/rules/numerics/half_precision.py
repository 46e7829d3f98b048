"""A value too large for float16."""

from ...._records.findings import Finding
from ...._values.text import code, number
from ...case import Case
from ...provenance.data import input_jump
from ...provenance.non_finite import (
    NonFiniteChain,
    could_follow_from_non_finite,
    find_non_finite_origin,
    largest_weight,
)
from ...raised import error_says
from ...tape_index import numbers
from ...wording import failing_line
from ..rule import Rule, cause_if
from .phrases import (
    describe_operands,
    describe_spread,
    describe_turn_to_nan,
    extent,
    line_of,
    op_or_its_backward,
)

_LARGEST_HALF = 65504
_LARGE_WEIGHT = 10


def find(case: Case) -> list[Finding]:
    if error_says(case, r"cannot be converted to type (at::|c10::)?Half without overflow"):
        return [_constant(case)]
    chain = find_non_finite_origin(case)
    if chain is None or not chain.is_overflow or chain.origin.dtype != "float16":
        return []
    return [_overflow(case, chain)]


def _overflow(case: Case, chain: NonFiniteChain) -> Finding:
    origin, call = chain.origin, chain.call
    jump = input_jump(case, chain.step)
    return Finding(
        id="half-precision",
        severity=cause_if(could_follow_from_non_finite(case)),
        module=chain.module,
        summary=f"In step {chain.step}, {op_or_its_backward(case, chain, origin)} overflows "
        f"float16, whose largest value is {number(origin.largest_finite)}.",
        evidence=[
            describe_operands(chain),
            f"Its result holds {extent(origin)}.",
            describe_turn_to_nan(case, chain),
            f"The input {code(jump.name)} reaches {number(jump.magnitude)} in this batch, against "
            f"{number(jump.usual_magnitude)} in the one before."
            if jump
            else "",
            "It runs in float16 because autocast is on." if call and call.autocast else "",
            describe_spread(case, chain),
        ],
        hint=_rate_behind_weights(case, chain)
        + "Use bfloat16, which has float32's range; or run this op in float32, outside "
        "autocast; or scale the values down before it.",
        origin=line_of(call),
    )


def _rate_behind_weights(case: Case, chain: NonFiniteChain) -> str:
    """One update can overshoot so far that no step shows the loss growing."""
    rows = (*case.steps.lead_up, *case.steps.recent)
    rate = max((row.lr or 0 for row in rows if row.step < chain.step), default=0)
    weight = largest_weight(chain)
    if not _LARGE_WEIGHT < weight <= _LARGE_WEIGHT * rate:
        return ""
    return (
        f"The learning rate of {number(rate)} may be too high, since the weights have reached "
        f"{number(weight)}: lower it first. "
    )


def _constant(case: Case) -> Finding:
    call = case.tape.failing_call
    large = [value for value in numbers(call) if abs(value) > _LARGEST_HALF] if call else []
    constant = f"The constant {number(large[0])}" if large else "A constant"
    is_autocast = call is not None and call.autocast
    return Finding(
        id="half-precision",
        severity="cause",
        module=case.failing_module,
        summary=f"{constant} on {failing_line(case)} does not fit float16, whose largest value is "
        f"{_LARGEST_HALF}.",
        evidence=["The tensor is float16 because autocast is on."] if is_autocast else [],
        hint="Use `torch.finfo(x.dtype).min` or `.max` in its place.",
        origin=line_of(call),
    )


RULE = Rule(ids=("half-precision",), group="numerics", find=find)
