"""A tensor that was written in place after autograd saved it."""

from ...._records.clues import Backward, StaleNode
from ...._records.findings import Finding
from ...._records.tape import CallRecord, TensorRecord
from ...._values.text import code, codes
from ...case import Case
from ...provenance.trails import located
from ...raised import error_says
from ...wording import failing_line, label, place, placed, quoted, sentence, shape
from ..rule import Rule

_OPERATORS = {"iadd": "+=", "isub": "-=", "imul": "*=", "idiv": "/=", "itruediv": "/="}
_OPERATORS |= {"add_": "+=", "sub_": "-=", "mul_": "*=", "div_": "/="}


def find(case: Case) -> list[Finding]:
    if error_says(case, r"leaf Variable that requires grad is being used in an in-place"):
        return [located(case, _on_a_leaf(case), case.failure_site)]
    if not error_says(case, r"modified by an inplace operation"):
        return []
    tape, backward = case.tape, case.clues.backward
    if save := tape.record.stale:
        saver, writer = tape.call(save.saver), tape.call(save.writer)
        if saver and writer and (tensor := tape.tensor(save.value)):
            finding = _within_the_pass(case, saver, writer, tensor)
            return [located(case, finding, None if writer.library_site else writer.site)]
    if backward is None or backward.stale is None:
        return []
    if backward.stale.parameter:
        finding = _by_the_optimizer(case, backward, backward.stale)
        return [located(case, finding, backward.update_site)]
    return [_to_a_variable(backward.stale)] if backward.stale.variable else []


def _within_the_pass(
    case: Case, saver: CallRecord, writer: CallRecord, tensor: TensorRecord
) -> Finding:
    side = "output" if tensor in case.tape.outputs(saver) else "input"
    stale = case.clues.backward.stale if case.clues.backward else None
    purpose = f" for {code(stale.node)}" if stale and stale.node else ""
    spelled, hint = _spelling(writer)
    return Finding(
        id="in-place-write",
        severity="cause",
        module=writer.module,
        summary=f"{spelled} {place(case, writer)} overwrites the {side} of {code(saver.name)}, "
        "which the backward pass still needs.",
        evidence=[
            f"{placed(case, saver)} saved that {shape(tensor.shape)} tensor{purpose}.",
            f"The error only shows later, on {failing_line(case)}.",
        ],
        hint=hint,
    )


def _spelling(writer: CallRecord) -> tuple[str, str]:
    """How the write looks in the user's code, and what to write instead."""
    operator = _OPERATORS.get(writer.name)
    if operator and writer.site and operator in writer.site.code:
        return code(operator), f"Write `a = a {operator[0]} b`, which makes a new tensor."
    if writer.name == "assign":
        return "The assignment", "Assign into a `.clone()`, or build the result with `torch.where`."
    has_flag = any(argument.text == "True" for argument in writer.arguments)
    if has_flag and not writer.name.endswith("_"):
        return f"{code(writer.name)} with `inplace=True`", "Pass `inplace=False` there."
    return code(writer.name), f"Use {code(writer.name.rstrip('_'))}, which makes a new tensor."


def _by_the_optimizer(case: Case, backward: Backward, stale: StaleNode) -> Finding:
    update = backward.update_site
    writer = f"The optimizer step on {quoted(case, update)}" if update else "An update"
    holders = [held.name for held in backward.holders if held.name not in (None, backward.loss)]
    return Finding(
        id="in-place-write",
        severity="cause",
        module=stale.module,
        summary=f"{writer} changed {code(stale.parameter)} between the forward pass that used it "
        f"and the backward on {failing_line(case)}.",
        evidence=[
            f"{code(stale.node)} needs the weights as they were in that forward pass.",
            f"The older graph comes in through {codes(holders)}." if holders else "",
        ],
        hint="Call every `backward()` before the `step()`, run the forward again after it, or "
        "`detach()` what is carried over. `retain_graph=True` only postpones the error.",
    )


def _to_a_variable(stale: StaleNode) -> Finding:
    return Finding(
        id="in-place-write",
        severity="cause",
        summary=f"{code(stale.variable)} was written in place after {code(stale.node)} had saved "
        "it for the backward pass.",
        hint="Write to a `.clone()` of it, or change it only after `backward()`.",
    )


def _on_a_leaf(case: Case) -> Finding:
    operands = case.tape.operands
    leaf = label(case.tape, operands[0]) if operands else "a tensor that requires grad"
    return Finding(
        id="in-place-write",
        severity="cause",
        module=case.failing_module,
        summary=sentence(f"{failing_line(case)} writes in place to {leaf}, a leaf of the graph"),
        hint="To update it by hand, do so under `torch.no_grad()`; otherwise compute a new tensor.",
    )


RULE = Rule(ids=("in-place-write",), group="errors", find=find)
