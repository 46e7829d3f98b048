"""One call on every rank, but with tensors that differ."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ..._records.findings import Finding
from ..._records.site import Site
from ..._values.text import code, listed
from .. import flow
from ..provenance.source import assigned_where
from .alignment import content_of
from .control import Stack
from .parting import Parting, Side
from .phrases import Teller, cause, tensors, what, who

_PAD = "Pad the tensors to one size first, or exchange them with `all_gather_object`."
_SAME_SHAPE = "Give it the same shape on every rank; a receiver's must be that of the sender's."
_SAME_DTYPE = "Give it one explicit dtype on every rank."


def unequal(teller: Teller, parting: Parting, *, on_one_line: bool) -> Finding | None:
    calls = [(side, side.call) for side in parting.callers if side.call and side.call.sizes]
    if len({content_of(call) for _, call in calls}) < 2 or len({c.op for _, c in calls}) > 1:
        return None
    side, call = calls[0]
    if on_one_line and len({other.stack for other, _ in calls}) > 1:
        return None
    sizes_differ = len({content_of(call)[0] for _, call in calls}) > 1
    dtypes_differ = len({content_of(call)[1] for _, call in calls}) > 1
    differing = " and ".join(["sizes"] * sizes_differ + ["dtypes"] * dtypes_differ)
    given = listed((f"{tensors(call)} on {who(side.ranks)}" for side, call in calls), 3)
    where = teller.on(side.stack) if on_one_line else ""
    summary = f"{what(call)}{where} gets tensors of different {differing}: {given}."
    evidence = [*_in_a_loop(teller, side.stack), *_made(teller, side.stack), *teller.table(parting)]
    hint = _hint(call.op) if sizes_differ else _SAME_DTYPE
    # Padding goes before the call, but a dtype is given where the tensor is made.
    made = [] if sizes_differ else [site for _, site in _makings(teller, side.stack)]
    return cause("collective-mismatch", summary, evidence, hint, [*made, *side.stack[-1:], None][0])


def different_roots(teller: Teller, parting: Parting) -> Finding | None:
    calls = [(side, side.call) for side in parting.callers if side.call]
    side, call = calls[0]
    roots = {other.root for _, other in calls}
    if len(roots) < 2 or None in roots or len({(s.stack, c.op) for s, c in calls}) > 1:
        return None
    name = code("src" if call.op.startswith(("broadcast", "scatter")) else "dst")
    given = listed((f"{call.root} on {who(side.ranks)}" for side, call in calls), 3)
    summary = f"{what(call)}{teller.on(side.stack)} gets a different {name}: {given}."
    hint = f"Pass the same {name} on every rank."
    at = side.stack[-1:] or [None]
    return cause("collective-mismatch", summary, teller.table(parting), hint, *at)


def aborted_alone(teller: Teller, side: Side, unknown: list[int]) -> Finding | None:
    """gloo aborts only the rank that receives too much. The sender may go on to a clean end."""
    call = side.call
    if call is None or not call.sizes:
        return None
    summary = (
        f"{what(call)}{teller.on(side.stack)} has {tensors(call)} on {who(side.ranks)}, and was "
        f"sent data of a different size. The tensor may differ in size or dtype on "
        f"{who(unknown)}, which left no record, or another collective may have been called there."
    )
    evidence = [
        f"it is{teller.path(side.stack)}." if side.stack else "",
        *_made(teller, side.stack),
    ]
    return cause(
        "collective-mismatch", summary, evidence, _hint(call.op), *side.stack[-1:] or [None]
    )


def _hint(op: str) -> str:
    return _PAD if "gather" in op else _SAME_SHAPE


def _sent(node: ast.AST | None) -> list[str]:
    """The variables in the tensor that a statement gives to its collective."""
    for call in ast.walk(node) if node else ():
        name = ast.unparse(call.func).rpartition(".")[2] if isinstance(call, ast.Call) else ""
        if isinstance(call, ast.Call) and re.search("gather|reduce|broadcast|scatter", name):
            has_output_first = name.startswith(("all_gather", "reduce_scatter")) and call.args[1:]
            given = call.args[1:2] if has_output_first else call.args[:1]
            parts = (part for tensor in given for part in ast.walk(tensor))
            return [part.id for part in parts if isinstance(part, ast.Name)]
    return []


def _made(teller: Teller, stack: Stack) -> list[str]:
    return [
        f"{code(name)} comes from {teller.line(site)}." for name, site in _makings(teller, stack)
    ]


def _makings(teller: Teller, stack: Stack) -> Iterator[tuple[str, Site]]:
    for site in stack[-1:]:
        for name in _sent(teller.control.node_at(site))[:1]:
            origin = assigned_where(teller.case, name, site)
            if (
                origin
                and origin.site
                and not isinstance(teller.control.node_at(origin.site), ast.For)
            ):
                yield name, origin.site


def _in_a_loop(teller: Teller, stack: Stack) -> Iterator[str]:
    """Only if the loop's variable is what is sent."""
    names = set(_sent(teller.control.node_at(stack[-1])) if stack else ())
    for loop in teller.control.deciders(stack):
        target = getattr(loop.node, "target", None) if loop.callers == stack[:-1] else None
        if target and names & {n.id for n in ast.walk(target) if isinstance(n, ast.Name)}:
            yield (
                f"the tensor comes from the loop on {teller.line(loop.site)}, so the ranks may be "
                "going through different items, or the same ones in a different order."
            )
            for test in teller.control.deciders(stack):
                is_inside = test.kind != "loop" and loop.node in flow.lineage(test.node)
                if is_inside and test.sources - {"count"}:
                    yield f"{teller.test(test)} may leave out different ones on different ranks."
            return
