"""One call on every rank, but with tensors that differ."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..._records.findings import Finding
from ..._values.text import listed
from ..provenance.source import assigned_where
from ..wording import code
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
    return cause("collective-mismatch", summary, evidence, hint, *side.stack[-1:] or [None])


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


def _arguments(node: ast.AST | None) -> list[str]:
    """The variables that a statement passes to its calls, the last one first."""
    calls = [call for call in ast.walk(node) if isinstance(call, ast.Call)] if node else []
    given = [part for call in calls[:1] for part in reversed(call.args)]
    return [name.id for part in given for name in ast.walk(part) if isinstance(name, ast.Name)]


def _made(teller: Teller, stack: Stack) -> Iterator[str]:
    for site in stack[-1:]:
        for name in _arguments(teller.control.node_at(site))[:1]:
            origin = assigned_where(teller.case, name, site)
            if origin is not None and origin.site is not None:
                yield f"{code(name)} comes from {teller.line(origin.site)}."


def _in_a_loop(teller: Teller, stack: Stack) -> Iterator[str]:
    """Only if the loop's variable is what is sent."""
    names = set(_arguments(teller.control.node_at(stack[-1])) if stack else ())
    for loop in teller.control.deciders(stack):
        target = getattr(loop.node, "target", None) if loop.callers == stack[:-1] else None
        if target and names & {n.id for n in ast.walk(target) if isinstance(n, ast.Name)}:
            yield (
                f"the tensor comes from the loop on {teller.line(loop.site)}, so the ranks may be "
                "going through different items, or the same ones in a different order."
            )
            return
