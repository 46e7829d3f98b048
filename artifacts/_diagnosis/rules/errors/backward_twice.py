"""A backward pass that walks into a graph which an earlier one has freed."""

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.tape import Json
from ...wording import code
from ..rule import Rule

_NOT_RETAIN = " `retain_graph=True` would hide this, and keep every step's graph in memory."


def find(facts: Case) -> list[Finding]:
    clue = facts.clues.get("backward")
    if not facts.says(r"backward through the graph a second time") or not clue:
        return []
    holders = clue["holders"]
    earlier = clue["earlier_backward_site"]
    freed = f"The backward on {facts.quoted(earlier)} freed that graph." if earlier else None
    for holder in holders:
        if holder["kind"] == "attribute":
            return [_in_an_attribute(facts, holder, freed)]
    for holder in holders:
        if holder["kind"] in ("module", "function"):
            return [_passed_along(facts, holder, freed)]
    if not holders:
        return []
    shared = [each["name"] for each in holders if each["name"] not in (None, clue["loss"])]
    loss = code(clue["loss"]) if clue["loss"] else "This loss"
    return [
        Finding(
            id="backward-twice",
            severity="cause",
            module=None,
            summary=f"{loss} is built on a forward pass that has already been through `backward()`.",
            evidence=list(
                filter(
                    None,
                    [freed, f"The two losses share {wording.codes(shared)}." if shared else None],
                )
            ),
            hint="Add the losses and call `backward()` once, or `detach()` what they share, or pass "
            "`retain_graph=True` to the first call.",
        )
    ]


def _in_an_attribute(facts: Case, holder: Json, freed: str | None) -> Finding:
    name = ".".join(part for part in (holder["module"] or "self", holder["name"]) if part)
    sites = [s for s in facts.source.assignments(f".{holder['name']}") if "None" not in s["code"]]
    return Finding(
        id="backward-twice",
        severity="cause",
        module=holder["module"],
        summary=f"{code(name)} carries a tensor from an earlier step into this one with its graph still "
        "attached, so backward runs into that old graph.",
        evidence=list(
            filter(None, [f"It is stored on {facts.quoted(sites[-1])}." if sites else None, freed])
        ),
        hint="Store it with `.detach()`, or compute it anew in each forward pass." + _NOT_RETAIN,
    )


def _passed_along(facts: Case, holder: Json, freed: str | None) -> Finding:
    name = holder["name"] or holder["argument"]
    made = facts.source.last_assignment(holder["name"], holder["site"])
    return Finding(
        id="backward-twice",
        severity="cause",
        module=None,
        summary=f"{code(name) if name else 'A tensor'} goes into {facts.quoted(holder['site'])} with the "
        "graph of an earlier computation still attached, so backward runs into that old graph.",
        evidence=list(
            filter(
                None,
                [
                    f"It comes from {facts.quoted(made)}."
                    if made and made != holder["site"]
                    else None,
                    freed,
                ],
            )
        ),
        hint="Use `.detach()` on what is carried over or shared (`.item()` for a running total), or "
        "compute it anew for this loss." + _NOT_RETAIN,
    )


RULE = Rule(("backward-twice",), "errors", find)
