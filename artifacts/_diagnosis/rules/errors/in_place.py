"""A tensor that was written in place after autograd saved it."""

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.tape import Call, Json, Trace
from ...wording import code
from ..rule import Rule

_OPERATORS = {"iadd": "+=", "isub": "-=", "imul": "*=", "idiv": "/=", "itruediv": "/="}
_OPERATORS |= {"add_": "+=", "sub_": "-=", "mul_": "*=", "div_": "/="}


def find(facts: Case) -> list[Finding]:
    if facts.says(r"leaf Variable that requires grad is being used in an in-place"):
        return [_on_a_leaf(facts)]
    if not facts.says(r"modified by an inplace operation"):
        return []
    if facts.trace is not None and facts.trace.data["stale"]:
        return [_within_the_step(facts, facts.trace)]
    clue = facts.clues.get("backward") or {}
    stale = clue.get("stale") or {}
    if stale.get("parameter"):
        return [_by_the_optimizer(facts, clue)]
    if stale.get("variable"):
        name = stale["variable"]
        summary = (
            f"{code(name)} was written in place after {code(stale['node'])} had saved it for "
            "the backward pass."
        )
        hint = "Write to a `.clone()` of it, or change it only after `backward()`."
        return [
            Finding(
                id="in-place-write",
                severity="cause",
                module=None,
                summary=summary,
                evidence=[],
                hint=hint,
            )
        ]
    return []


def _within_the_step(facts: Case, trace: Trace) -> Finding:
    stale = trace.data["stale"]
    saver, writer = trace.calls[stale["saver"]], trace.calls[stale["writer"]]
    value = trace.values[stale["value"]]
    side = "output" if value in saver.results else "input"
    node = ((facts.clues.get("backward") or {}).get("stale") or {}).get("node")
    spelled, hint = _spelling(writer)
    summary = (
        f"{spelled} {facts.place(writer)} overwrites the {side} of {code(saver.name)}, which "
        "the backward pass still needs."
    )
    evidence = [
        f"{code(saver.name)} {facts.place(saver)} saved that {wording.shape(value.shape)} tensor"
        + (f" for {code(node)}." if node else "."),
        f"The error only shows later, on {facts.quoted(facts.failure_site)}.",
    ]
    return Finding(
        id="in-place-write",
        severity="cause",
        module=writer.module,
        summary=summary,
        evidence=list(filter(None, evidence)),
        hint=hint,
    )


def _spelling(writer: Call) -> tuple[str, str]:
    """How the write looks in the user's code, and what to write instead."""
    operator = _OPERATORS.get(writer.name)
    if operator and writer.site and operator in writer.site["code"]:
        return code(operator), f"Write `a = a {operator[0]} b`, which makes a new tensor."
    if writer.name == "assign":
        return "The assignment", "Assign into a `.clone()`, or build the result with `torch.where`."
    if any(each.text == "True" for each in writer.given) and not writer.name.endswith("_"):
        return f"{code(writer.name)} with `inplace=True`", "Pass `inplace=False` there."
    return code(writer.name), f"Use {code(writer.name.rstrip('_'))}, which makes a new tensor."


def _by_the_optimizer(facts: Case, clue: Json) -> Finding:
    stale, update = clue["stale"], clue["update_site"]
    writer = f"The optimizer step on {facts.quoted(update)}" if update else "An update"
    holders = [each["name"] for each in clue["holders"] if each["name"] not in (None, clue["loss"])]
    return Finding(
        id="in-place-write",
        severity="cause",
        module=stale["module"],
        summary=f"{writer} changed {code(stale['parameter'])} between the forward pass that used it and "
        f"the backward on {facts.quoted(facts.failure_site)}.",
        evidence=list(
            filter(
                None,
                [
                    f"{code(stale['node'])} needs the weights as they were in that forward pass.",
                    f"The older graph comes in through {wording.codes(holders)}."
                    if holders
                    else None,
                ],
            )
        ),
        hint="Call every `backward()` before the `step()`, run the forward again after it, or "
        "`detach()` what is carried over. `retain_graph=True` only postpones the error.",
    )


def _on_a_leaf(facts: Case) -> Finding:
    operands = facts.operands
    label = operands[0].label if operands else "a tensor that requires grad"
    return Finding(
        id="in-place-write",
        severity="cause",
        module=facts.failing_module,
        summary=wording.sentence(
            f"{facts.quoted(facts.failure_site)} writes in place to {label}, a leaf of the graph"
        ),
        evidence=[],
        hint="To update it by hand, do so under `torch.no_grad()`; otherwise compute a new tensor.",
    )


RULE = Rule(("in-place-write",), "errors", find)
