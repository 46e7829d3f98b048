"""A NaN or Inf that an op made from finite values, in the forward or the backward pass."""

from ...._records.findings import Finding
from ...._records.tape import CallRecord, NonFiniteOrigin
from ...._values.text import code, listed
from ...case import Case
from ...provenance.non_finite import (
    NonFiniteChain,
    could_follow_from_non_finite,
    find_non_finite_origin,
    is_attention,
)
from ...wording import shape
from ..rule import Rule, cause_if
from .phrases import (
    describe_operands,
    describe_spread,
    describe_turn_to_nan,
    extent,
    kind_of,
    line_of,
    name_of,
    op_of,
)

_MEANS = ("div", "mean", "cross_entropy", "nll_loss")
_GENERAL_HINT = "Keep this op's input inside its domain, with `clamp` or a small epsilon."
_FORWARD_HINTS = {
    ("log", "xlogy"): "The logarithm of 0 is -inf, and of less is NaN. Use `log_softmax` or a "
    "`..._with_logits` loss, or clamp the input to a small positive value.",
    ("sqrt", "rsqrt", "pow"): "A root of a negative number is NaN. Clamp the input first.",
    ("div", "rdiv", "truediv", "reciprocal"): "The divisor reaches 0. Add an epsilon to it, or "
    "use `clamp_min`.",
    ("std", "var"): "The deviation of a single element is NaN. Pass `correction=0`, or skip such "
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


def find(case: Case) -> list[Finding]:
    chain = find_non_finite_origin(case)
    if chain is None or chain.origin.source == "outside":
        return []
    has_no_labels = any(finding.id == "labels-ignored" for finding in case.checks.findings)
    if has_no_labels and chain.call is not None and chain.call.name.startswith(_MEANS):
        return []  # The check has said why there is nothing to average.
    return [_backward(case, chain) if chain.origin.backward_node else _forward(case, chain)]


def _forward(case: Case, chain: NonFiniteChain) -> Finding:
    origin, call = chain.origin, chain.call
    is_hidden = chain.tape.record.reached == "gradient"
    hint = _HIDDEN_HINT if is_hidden else _hint(_FORWARD_HINTS, call)
    reason = describe_operands(chain)
    if (mask := origin.parent) is not None:
        reason = f"Its input holds {kind_of(mask)} from {_mask_source(case, chain, mask)}."
        hint = "Arithmetic on infinities gives NaN. Mask with a large finite number instead."
        if is_attention(origin):
            reason += " A row that is masked entirely has nothing left to normalise."
            hint = (
                "Leave at least one position of each row unmasked (drop empty sequences), or mask "
                "with `torch.finfo(x.dtype).min`."
            )
    elif origin.source == "literal":
        reason, hint = "It is written in the code.", "Use a large finite number in its place."
    shapes = [shape(tensor.shape) for tensor in chain.tape.inputs(call)[:3]] if call else []
    return Finding(
        id="nan-backward" if is_hidden else "nan-forward",
        severity=cause_if(could_follow_from_non_finite(case)),
        module=chain.module,
        summary=f"In step {chain.step}, {op_of(case, chain, origin)} makes {extent(origin)}.",
        evidence=[
            reason,
            f"It was given shape {listed(shapes)}." if shapes else "",
            "It runs in float16, where anything below 6e-08 rounds to 0, a usual epsilon too."
            if origin.dtype == "float16"
            else "",
            describe_turn_to_nan(case, chain),
            "The loss stays finite, and the backward pass carries it into the gradients."
            if is_hidden
            else "",
            describe_spread(case, chain),
        ],
        hint=hint,
        origin=line_of(call),
    )


def _mask_source(case: Case, chain: NonFiniteChain, mask: NonFiniteOrigin) -> str:
    if mask.source == "literal":
        return op_of(case, chain, mask)
    tensor = chain.tape.tensor(mask.value)
    return name_of(chain.tape, tensor) if tensor else "a mask"


def _backward(case: Case, chain: NonFiniteChain) -> Finding:
    tape, origin, call = chain.tape, chain.origin, chain.call
    reached = tape.tensor(tape.record.reached_value)
    is_hidden = call is not None and any(result.first is not None for result in tape.outputs(call))
    return Finding(
        id="nan-backward",
        severity=cause_if(could_follow_from_non_finite(case)),
        module=chain.module,
        summary=f"In step {chain.step}, the backward of {op_of(case, chain, origin)} makes the "
        f"gradient {kind_of(origin)}.",
        evidence=[
            describe_operands(chain),
            f"The forward pass and the loss are finite; {code(origin.backward_node)} makes "
            f"{extent(origin)}.",
            describe_turn_to_nan(case, chain),
            f"It reaches the gradient of {name_of(tape, reached)}." if reached else "",
            describe_spread(case, chain),
        ],
        hint=_HIDDEN_HINT if is_hidden else _hint(_BACKWARD_HINTS, call),
        origin=line_of(call),
    )


def _hint(hints: dict[tuple[str, ...], str], call: CallRecord | None) -> str:
    name = call.name.removeprefix("linalg_") if call else ""
    return next((hint for names, hint in hints.items() if name.startswith(names)), _GENERAL_HINT)


RULE = Rule(ids=("nan-forward", "nan-backward"), group="numerics", find=find)
