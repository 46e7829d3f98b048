"""A backward pass that walks into a graph which an earlier one has freed."""

import ast

from ...._records.clues import Backward, GraphHolder
from ...._records.findings import Finding
from ...._records.site import Site
from ...._values.text import code, codes
from ...case import Case
from ...provenance.source import assigned_where, assignments, enclosing
from ...provenance.trails import located
from ...raised import error_says
from ...wording import quoted
from ..rule import Rule

_NOT_RETAIN = " `retain_graph=True` would hide this, and keep every step's graph in memory."


def find(case: Case) -> list[Finding]:
    backward = case.clues.backward
    if backward is None or not error_says(case, r"backward through the graph a second time"):
        return []
    earlier = backward.earlier_backward_site
    freed = f"The backward on {quoted(case, earlier)} freed that graph." if earlier else ""
    for holder in backward.holders:
        if holder.kind == "attribute":
            return [_in_an_attribute(case, holder, freed)]
    for holder in backward.holders:
        if holder.kind in ("module", "function"):
            return [_passed_along(case, holder, freed)]
    return [_shared_forward(backward, freed)] if backward.holders else []


def _in_an_attribute(case: Case, holder: GraphHolder, freed: str) -> Finding:
    name = ".".join(part for part in (holder.module or "self", holder.name) if part)
    stores = assignments(case, f".{holder.name}")
    sites = [site for site in stores if _may_attach(case, site)] or stores
    stored = sites[0] if len(sites) == 1 else None
    finding = Finding(
        id="backward-twice",
        severity="cause",
        module=holder.module,
        summary=f"{code(name)} carries a tensor from an earlier step into this one with its graph "
        "still attached, so backward runs into that old graph.",
        evidence=[f"It is stored on {quoted(case, stored)}." if stored else "", freed],
        hint="Store it with `.detach()`, or compute it anew in each forward pass." + _NOT_RETAIN,
    )
    return located(case, finding, stored)


def _may_attach(case: Case, site: Site) -> bool:
    """A first value, or one that is detached, has no graph."""
    function = enclosing(case, site, ast.FunctionDef)
    is_first = function is not None and function.name == "__init__"
    return not is_first and "None" not in site.code and "detach" not in site.code


def _passed_along(case: Case, holder: GraphHolder, freed: str) -> Finding:
    name = holder.name or holder.argument
    made = assigned_where(case, holder.name, holder.site)
    return Finding(
        id="backward-twice",
        severity="cause",
        summary=f"{code(name) if name else 'A tensor'} goes into {quoted(case, holder.site)} with "
        "the graph of an earlier computation still attached, so backward runs into that old graph.",
        evidence=[
            f"It comes from {quoted(case, made.site)}."
            if made and made.site != holder.site
            else "",
            freed,
        ],
        hint="Use `.detach()` on what is carried over or shared (`.item()` for a running total), "
        "or compute it anew for this loss." + _NOT_RETAIN,
    )


def _shared_forward(backward: Backward, freed: str) -> Finding:
    shared = [held.name for held in backward.holders if held.name not in (None, backward.loss)]
    loss = code(backward.loss) if backward.loss else "This loss"
    return Finding(
        id="backward-twice",
        severity="cause",
        summary=f"{loss} is built on a forward pass that has already been through `backward()`.",
        evidence=[freed, f"The two losses share {codes(shared)}." if shared else ""],
        hint="Add the losses and call `backward()` once, or `detach()` what they share, or pass "
        "`retain_graph=True` to the first call.",
    )


RULE = Rule(ids=("backward-twice",), group="errors", find=find)
