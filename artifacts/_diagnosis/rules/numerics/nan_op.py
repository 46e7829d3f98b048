"""A NaN or Inf that an op made from finite values, in the forward or the backward pass."""

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.non_finite import Story, blame, extent, kind_of, tell
from ...provenance.tape import Json
from ...wording import code
from ..rule import Rule

_GENERAL_HINT = "Keep this op's input inside its domain, with `clamp` or a small epsilon."
_FORWARD_HINTS = {
    ("log", "xlogy"): "The logarithm of 0 is -inf, and of less is NaN. Use `log_softmax` or a "
    "`..._with_logits` loss, or clamp the input to a small positive value.",
    ("sqrt", "rsqrt", "pow"): "A root of a negative number is NaN. Clamp the input first.",
    ("div", "rdiv", "truediv", "reciprocal"): "The divisor reaches 0. Add an epsilon to it, or "
    "use `clamp_min`.",
    ("std", "var"): "The deviation of a single value is NaN. Pass `correction=0`, or skip such "
    "batches.",
    ("acos", "asin", "atanh", "arccos"): "Clamp the input to just inside -1 and 1.",
    ("exp", "cosh", "sinh"): "The result is too large. Subtract the maximum first, or use "
    "`logsumexp`, `softmax` or `softplus`.",
    ("mean", "cross_entropy", "nll_loss"): "A mean over nothing is NaN: every element or target "
    "of this batch is masked or ignored. Skip such batches, or sum and divide by at least 1.",
}
_BACKWARD_HINTS = {
    ("sqrt", "pow", "norm", "std", "rsqrt", "cdist"): "Its slope is infinite at 0. Add an epsilon "
    "inside, as in `(x + 1e-8).sqrt()`.",
    ("acos", "asin", "arccos", "atanh"): "Its slope is infinite at -1 and 1. Clamp the input to "
    "just inside them.",
    ("atan2", "angle"): "Its slope is undefined at the origin. Add an epsilon to one coordinate.",
}
_HIDDEN_HINT = (
    "A later `where` or mask hides it from the loss but not from the gradient, where 0 times inf "
    "is NaN. Make the op's input safe before the op."
)


def find(facts: Case) -> list[Finding]:
    story = tell(facts)
    if story is None or story.accident["source"] == "outside":
        return []
    origin = story.accident
    return [_backward(story, origin) if origin["backward_node"] else _forward(story, origin)]


def _forward(story: Story, origin: Json) -> Finding:
    facts, call = story.facts, story.call(origin)
    mask = origin["parent"]
    is_hidden = story.trace.data["reached"] == "gradient"
    hint = _HIDDEN_HINT if is_hidden else _hint(_FORWARD_HINTS, call.name if call else "")
    cause = story.operands(origin)
    if mask is not None:
        cause = f"Its input holds {kind_of(mask)} from {_mask_source(story, mask)}."
        hint = "Arithmetic on infinities gives NaN. Mask with a large finite number instead."
        if any(word in origin["op"] for word in ("softmax", "attention")):
            cause += " A row that is masked entirely has nothing left to normalise."
            hint = (
                "Leave at least one position of each row unmasked (drop empty sequences), or mask "
                "with `torch.finfo(x.dtype).min`."
            )
    elif origin["source"] == "literal":
        cause, hint = "It is written in the code.", "Use a large finite number in its place."
    shapes = [wording.shape(each.shape) for each in call.inputs[:3]] if call else []
    evidence = [
        cause,
        f"It was given shape {wording.listed(shapes)}." if shapes else None,
        _rounds_away(origin),
        story.spread(),
        "The loss stays finite, and the backward pass carries it into the gradients."
        if is_hidden
        else None,
        story.aftermath(),
    ]
    summary = f"In step {story.trace.step}, {story.where(origin)} makes {extent(origin)}."
    kind = "nan-backward" if is_hidden else "nan-forward"
    return Finding(
        id=kind,
        severity=blame(facts),
        module=story.module(origin),
        summary=summary,
        evidence=list(filter(None, evidence)),
        hint=hint,
    )


def _mask_source(story: Story, mask: Json) -> str:
    value = story.trace.values.get(mask["value"])
    return story.where(mask) if mask["source"] == "literal" else value.label if value else "a mask"


def _rounds_away(origin: Json) -> str | None:
    if origin["dtype"] != "float16":
        return None
    return "It runs in float16, where anything below 6e-08 rounds to 0, a usual epsilon too."


def _backward(story: Story, origin: Json) -> Finding:
    facts, call = story.facts, story.call(origin)
    reached = story.trace.values.get(story.trace.data["reached_value"])
    is_hidden = call is not None and any(each.first is not None for each in call.results)
    evidence = [
        story.operands(origin),
        f"The forward pass and the loss are finite; {code(origin['backward_node'])} makes "
        f"{extent(origin)}.",
        story.spread(),
        f"It reaches the gradient of {reached.label}." if reached else None,
        story.aftermath(),
    ]
    summary = (
        f"In step {story.trace.step}, the backward of {story.where(origin)} makes the "
        f"gradient {kind_of(origin)}."
    )
    hint = _HIDDEN_HINT if is_hidden else _hint(_BACKWARD_HINTS, call.name if call else "")
    return Finding(
        id="nan-backward",
        severity=blame(facts),
        module=story.module(origin),
        summary=summary,
        evidence=list(filter(None, evidence)),
        hint=hint,
    )


def _hint(hints: dict[tuple[str, ...], str], name: str) -> str:
    matching = (
        hint for names, hint in hints.items() if name.removeprefix("linalg_").startswith(names)
    )
    return next(matching, _GENERAL_HINT)


RULE = Rule(("nan-forward", "nan-backward"), "numerics", find)
