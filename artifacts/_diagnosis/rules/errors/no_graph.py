"""A loss from which no gradient can flow."""

import ast

from ...._records.clues import Backward
from ...._records.findings import Finding
from ...._records.site import Site
from ...._records.tape import CallRecord
from ...._values.text import code
from ...case import Case, site_of
from ...provenance.freezing import find_freezing
from ...provenance.source import assigned_where, calls_to, enclosing
from ...provenance.tape import cuts_the_graph, history
from ...provenance.trails import located
from ...raised import error_says
from ...wording import describe_freezing, describe_source, place, placed, quoted
from ..rule import Rule

_HINTS = {
    "detach": "Remove the `detach()` from the path to the loss.",
    "data": "Use the tensor itself, not its `.data`.",
}
_NO_SLOPE = (
    "That op has no gradient. Compute the loss from the raw scores, and keep it for metrics."
)
_SWITCHES = ("no_grad", "set_grad_enabled", "inference_mode")


def find(case: Case) -> list[Finding]:
    if not error_says(case, r"does not require grad and does not have a grad_fn"):
        return []
    if 0 < len(case.parameters) == len(case.parameters_with("frozen")):
        return [_all_frozen(case, f"All {len(case.parameters)} parameters")]
    if not case.was_reproduced:
        return []
    tape = case.tape
    earlier = history(tape, tape.operands[:1])
    if cut := next((call for call in earlier if cuts_the_graph(tape, call)), None):
        if not cut.grad_enabled:
            return [_switched_off(case, cut)]
        return [located(case, _cut(case, cut), None if cut.library_site else cut.site)]
    used = {given for call in earlier for given in tape.inputs(call) if given.role == "parameter"}
    if used:
        return [_all_frozen(case, f"All {len(used)} parameters that this loss depends on")]
    return [_rebuilt(case, case.clues.backward or Backward())]


def _all_frozen(case: Case, which: str) -> Finding:
    return Finding(
        id="no-graph",
        severity="cause",
        summary=f"{which} have `requires_grad=False`, so the loss has no graph to go back through.",
        evidence=describe_freezing(case, find_freezing(case)),
        hint="Leave the parameters that should train with `requires_grad=True`; check the names "
        "that select them against `named_parameters()`.",
    )


def _cut(case: Case, cut: CallRecord) -> Finding:
    return Finding(
        id="no-graph",
        severity="cause",
        module=cut.module,
        summary=f"{placed(case, cut)} cuts the loss off from the weights.",
        evidence=["Its input has `requires_grad=True` and its result does not."],
        hint=_HINTS.get(cut.name, _NO_SLOPE),
    )


def _switched_off(case: Case, cut: CallRecord) -> Finding:
    switches = [site for name in _SWITCHES for site in calls_to(case, name)]
    around = [(site, name) for site in switches if (name := _function_under(case, site))]
    evidence = [
        f"That is under {quoted(case, site)}, in {code(name)}." for site, name in around[:1]
    ]
    calls = case.tape.record.calls
    is_local = any(call.grad_enabled for call in calls if call.name != "backward")
    finding = Finding(
        id="no-graph",
        severity="cause",
        module=cut.module if is_local else None,
        summary=f"Gradients were switched off when {code(cut.name)} ran {place(case, cut)}, so no "
        "graph was recorded for the loss.",
        evidence=evidence
        or [f"They may have been switched on {quoted(case, site)}." for site in switches[:3]],
        hint="Run the training forward outside `torch.no_grad()`, and undo any "
        "`torch.set_grad_enabled(False)` left over from evaluation.",
    )
    return located(case, finding, *(site for site, _ in around[:1]))


def _function_under(case: Case, switch: Site) -> str | None:
    """The running function whose line is in this `with`, or that has this decorator."""
    block = enclosing(case, switch, ast.With)
    is_a_block = block is not None and block.lineno == switch.line
    inside = range(switch.line, (block.end_lineno or 0) + 1) if block and is_a_block else ()
    for frame in (frame for frame in case.user_frames if frame.file == switch.file):
        function = enclosing(case, site_of(frame), ast.FunctionDef)
        decorators = [node.lineno for node in function.decorator_list] if function else []
        if frame.line in inside or switch.line in decorators:
            return function.name if function else frame.function
    return None


def _rebuilt(case: Case, backward: Backward) -> Finding:
    exits = [
        f"{code(call.name)} on {quoted(case, call.site)} takes values out of the graph."
        for call in backward.exits[-2:]
    ]
    made = assigned_where(case, backward.loss, case.failure_site)
    return Finding(
        id="no-graph",
        severity="cause",
        summary="The loss is a fresh tensor with `requires_grad=False`, not one computed from the "
        "model's output.",
        evidence=[describe_source(case, made), *exits],
        hint="Keep the loss a tensor from the model's output onward: `torch.stack` or `sum`, not "
        "`.item()`, NumPy or `torch.tensor(...)`.",
    )


RULE = Rule(ids=("no-graph",), group="errors", find=find)
