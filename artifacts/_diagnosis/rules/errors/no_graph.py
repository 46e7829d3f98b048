"""A loss from which no gradient can flow."""

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.freezing import freezing_evidence
from ...provenance.tape import Call, history
from ...wording import code
from ..rule import Rule

_HINTS = {
    "detach": "Remove the `detach()` from the path to the loss.",
    "data": "Use the tensor itself, not its `.data`.",
}
_NO_SLOPE = (
    "That op has no gradient. Compute the loss from the raw scores, and keep it for metrics."
)
_REBUILT = (
    "Keep the loss a tensor from the model's output onward: `torch.stack` or `sum`, not "
    "`.item()`, NumPy or `torch.tensor(...)`."
)


def find(facts: Case) -> list[Finding]:
    if not facts.says(r"does not require grad and does not have a grad_fn"):
        return []
    trainable = [each for each in facts.parameters if "frozen" not in each["status"]]
    if facts.parameters and not trainable:
        return [_all_frozen(facts)]
    trace = facts.trace
    if trace is None:
        return []
    earlier = list(history(trace.operands[:1]))
    cut = next((call for call in earlier if _cuts(call)), None)
    if cut is not None:
        return [_cut(facts, cut)]
    weights = [each for call in earlier for each in call.inputs if each.role == "parameter"]
    return [_all_frozen(facts, len(set(weights))) if weights else _rebuilt(facts)]


def _cuts(call: Call) -> bool:
    is_fed = any(each.requires_grad for each in call.inputs)
    return is_fed and not any(each.requires_grad for each in call.results)


def _all_frozen(facts: Case, used: int | None = None) -> Finding:
    which = f"All {len(facts.parameters)} parameters"
    if used is not None:
        which = f"All {used} parameters that this loss depends on"
    return Finding(
        id="no-graph",
        severity="cause",
        module=None,
        summary=f"{which} have `requires_grad=False`, so the loss has no graph to go back through.",
        evidence=list(filter(None, freezing_evidence(facts))),
        hint="Leave the parameters that should train with `requires_grad=True`; check the names that "
        "select them against `named_parameters()`.",
    )


def _cut(facts: Case, cut: Call) -> Finding:
    if cut.grad_enabled:
        summary = f"{code(cut.name)} {facts.place(cut)} cuts the loss off from the weights."
        evidence = ["Its input has `requires_grad=True` and its result does not."]
        return Finding(
            id="no-graph",
            severity="cause",
            module=cut.module,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=_HINTS.get(cut.name, _NO_SLOPE),
        )
    switches = [
        site
        for name in ("no_grad", "set_grad_enabled", "inference_mode")
        for _, site in facts.source.calls_to(name)
    ]
    is_global = facts.trace is not None and not any(
        call.grad_enabled for call in facts.trace.calls.values() if call.name != "backward"
    )
    return Finding(
        id="no-graph",
        severity="cause",
        module=None if is_global else cut.module,
        summary=f"Gradients were switched off when {code(cut.name)} ran {facts.place(cut)}, so no graph "
        "was recorded for the loss.",
        evidence=list(
            filter(None, [f"They are switched on {facts.quoted(site)}." for site in switches[:3]])
        ),
        hint="Run the training forward outside `torch.no_grad()`, and undo any "
        "`torch.set_grad_enabled(False)` left over from evaluation.",
    )


def _rebuilt(facts: Case) -> Finding:
    loss = (facts.clues.get("backward") or {}).get("loss")
    made = facts.source.last_assignment(loss, facts.failure_site)
    seen = (facts.clues.get("backward") or {}).get("exits", [])
    evidence = [
        f"{code(loss)} comes from {facts.quoted(made)}." if made else None,
        *(
            f"{code(each['name'])} on {facts.quoted(each['site'])} takes values out of the graph."
            for each in seen[-2:]
        ),
    ]
    summary = wording.sentence(
        "the loss is a fresh tensor with `requires_grad=False`, not one computed from the "
        "model's output"
    )
    return Finding(
        id="no-graph",
        severity="cause",
        module=None,
        summary=summary,
        evidence=list(filter(None, evidence)),
        hint=_REBUILT,
    )


RULE = Rule(("no-graph",), "errors", find)
