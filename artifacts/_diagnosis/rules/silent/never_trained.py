"""Parameters that no update ever reaches: unregistered, left out of the optimizer, or frozen."""

from itertools import takewhile

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.freezing import freezing_evidence
from ...provenance.tape import Json
from ...wording import code
from ..rule import Rule, cause_if


def find(facts: Case) -> list[Finding]:
    if not facts.optimizers or facts.steps.get("completed") == 0:
        return []
    found = (_unregistered(facts), _not_optimized(facts), _unused(facts), _frozen(facts))
    return [finding for finding in found if finding is not None]


def _disappointed(facts: Case) -> bool:
    """These raise nothing. They explain a script that stops itself over finite results."""
    return facts.is_own_check and not facts.failing_module and not facts.steps.get("first_bad")


def _loss_course(facts: Case) -> str | None:
    rows = [row for row in facts.steps.get("history", []) if row["loss"] is not None]
    if len(rows) < 2:
        return None
    return (
        f"The loss went from {wording.number(rows[0]['loss'])} to "
        f"{wording.number(rows[-1]['loss'])} in {wording.count(facts.steps['completed'], 'step')}."
    )


def _unregistered(facts: Case) -> Finding | None:
    # One that never got a gradient may be a helper kept out on purpose.
    missed = [each for each in facts.clues.get("unregistered") or [] if each["has_gradient"]]
    if not missed:
        return None
    first = missed[0]
    attribute = first["attribute"].partition("[")[0]
    alike = [each for each in missed if each["attribute"].partition("[")[0] == attribute]
    name = code(f"{first['owner'] or 'self'}.{attribute}")
    if first["attribute"] != attribute:
        kind = "Module" if first["is_module"] else "Parameter"
        container = "Dict" if "dict" in first["container"].lower() else "List"
        what = wording.count(len(alike), "layer" if first["is_module"] else "tensor")
        summary = f"{name} is a plain {first['container']}, so the {what} in it"
        hint = f"Hold them in an `nn.{kind}{container}`."
    else:
        summary = f"{name} is not an `nn.Parameter`, so its values"
        hint = "Wrap it in `nn.Parameter(...)` last, after any `.to()` or arithmetic."
    return Finding(
        id="unregistered-parameters",
        severity=cause_if(_disappointed(facts)),
        module=first["owner"],
        summary=f"{summary} are missing from `parameters()`, and the optimizer never updates them.",
        evidence=list(
            filter(
                None,
                [
                    f"Gradients do reach these {sum(each['values'] for each in alike)} values.",
                    facts.defined_where(attribute),
                    _loss_course(facts),
                ],
            )
        ),
        hint=hint,
    )


def _not_optimized(facts: Case) -> Finding | None:
    left_out = _with_status(facts, "not-in-optimizer", "trainable")
    if not left_out:
        return None
    foreign = sum(group["foreign"] for each in facts.optimizers for group in each["groups"])
    kind = facts.optimizers[0]["type"]
    built = [site for _, site in facts.source.calls_to(kind)]
    module = _common_module(left_out)
    replaced = facts.source.assignments(f".{module.rpartition('.')[2]}") if module else []
    evidence = [
        f"The optimizer holds {wording.count(foreign, 'tensor')} that the model no longer has: "
        "the layer was replaced after the optimizer was built."
        if foreign
        else None,
        f"The optimizer is built on {facts.quoted(built[0])}." if len(built) == 1 else None,
        f"{code(module)} is last assigned on {facts.quoted(replaced[-1])}." if replaced else None,
        _loss_course(facts),
    ]
    gets_gradients = any(each["grad"] is not None for each in left_out)
    return Finding(
        id="not-in-optimizer",
        severity=cause_if(_disappointed(facts) and (gets_gradients or bool(foreign))),
        module=module,
        summary=f"{_names(left_out)} can train but {_is_are(left_out)} not in the {kind} optimizer, so no "
        "step ever updates them.",
        evidence=list(filter(None, evidence)),
        hint="Build the optimizer from `model.parameters()` after the model has its final layers, or "
        "use `add_param_group`. If this is meant, set `requires_grad=False` on them.",
    )


def _unused(facts: Case) -> Finding | None:
    unused = _with_status(facts, "no-gradient", "trainable")
    # A backward that failed half-way leaves the rest without gradients too.
    if not unused or facts.steps.get("completed") is None or facts.clues.get("backward"):
        return None
    return Finding(
        id="no-gradient",
        severity=cause_if(_disappointed(facts) and bool(_cuts(facts))),
        module=_common_module(unused),
        summary=f"{_names(unused)} got no gradient: the loss does not depend on them.",
        evidence=list(filter(None, [*(_cuts(facts)), _loss_course(facts)])),
        hint="If they should train, look for a layer that forward skips, or a `detach()` or "
        "`no_grad()` after it.",
    )


def _cuts(facts: Case) -> list[str]:
    calls = facts.last.calls.values() if facts.last else ()
    return [
        f"{code(call.name)} {facts.place(call)} cuts the graph."
        for call in calls
        if call.name in ("detach", "data") and any(each.requires_grad for each in call.inputs)
    ][:2]


def _frozen(facts: Case) -> Finding | None:
    """Freezing is usually meant, so it is only worth a word when the results disappoint."""
    frozen = _with_status(facts, "frozen")
    if not frozen or not _disappointed(facts):
        return None
    held = {name for each in facts.optimizers for g in each["groups"] for name in g["parameters"]}
    expected = [each for each in frozen if each["name"] in held]
    evidence = freezing_evidence(facts)
    return Finding(
        id="frozen-parameters",
        severity=cause_if(bool(expected) or any("matches no" in line for line in evidence)),
        module=_common_module(frozen),
        summary=f"{_names(frozen)} {_is_are(frozen)} frozen (`requires_grad=False`), so they never train.",
        evidence=list(
            filter(
                None,
                [
                    *evidence,
                    f"The optimizer was given {len(expected)} of them, to no effect."
                    if expected
                    else None,
                    _loss_course(facts),
                ],
            )
        ),
        hint="If they should train, set `requires_grad=True` and give them to the optimizer.",
    )


def _with_status(facts: Case, *statuses: str) -> list[Json]:
    return [each for each in facts.parameters if set(statuses) <= set(each["status"])]


def _names(parameters: list[Json]) -> str:
    return wording.codes((each["name"] for each in parameters), 3)


def _is_are(parameters: list[Json]) -> str:
    return "is" if len(parameters) == 1 else "are"


def _common_module(parameters: list[Json]) -> str:
    paths = [each["name"].split(".")[:-1] for each in parameters]
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return ".".join(names[0] for names in levels)


RULE = Rule(
    ("unregistered-parameters", "not-in-optimizer", "no-gradient", "frozen-parameters"),
    "silent",
    find,
)
