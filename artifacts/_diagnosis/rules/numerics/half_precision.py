"""A value too large for float16."""

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.data import input_jump
from ...provenance.non_finite import blame, extent, tell
from ..rule import Rule

_HINT = (
    "Use bfloat16, which has float32's range; or run this op in float32, outside autocast; or "
    "scale the values down before it."
)


def find(facts: Case) -> list[Finding]:
    if facts.says(r"cannot be converted to type (at::|c10::)?Half without overflow"):
        return [_constant(facts)]
    story = tell(facts)
    if story is None or not story.is_overflow or story.accident["dtype"] != "float16":
        return []
    origin = story.accident
    call = story.call(origin)
    phase = "the backward of " if origin["backward_node"] else ""
    summary = (
        f"In step {story.trace.step}, {phase}{story.where(origin)} overflows float16, whose "
        f"largest value is {wording.number(origin['largest_finite'])}."
    )
    evidence = [
        story.operands(origin),
        f"Its result holds {extent(origin)}.",
        story.spread(),
        input_jump(facts, story.trace.step),
        "It runs in float16 because autocast is on." if call and call.autocast else None,
        story.aftermath(),
    ]
    return [
        Finding(
            id="half-precision",
            severity=blame(facts),
            module=story.module(origin),
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=_HINT,
        )
    ]


def _constant(facts: Case) -> Finding:
    call = facts.failing_call
    large = [each for each in call.numbers if abs(each) > 65504] if call else []
    constant = f"The constant {wording.number(large[0])}" if large else "A constant"
    return Finding(
        id="half-precision",
        severity="cause",
        module=facts.failing_module,
        summary=f"{constant} on {facts.quoted(facts.failure_site)} does not fit float16, whose largest "
        "value is 65504.",
        evidence=list(
            filter(
                None,
                [
                    "The tensor is float16 because autocast is on."
                    if call and call.autocast
                    else None
                ],
            )
        ),
        hint="Use `torch.finfo(x.dtype).min` or `.max` in its place.",
    )


RULE = Rule(("half-precision",), "numerics", find)
