"""What decides, in the user's source, whether a rank gets to a call. Syntax only."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ..._records.site import Site
from ..._values.text import shorten
from .. import flow
from ..case import MAX_CODE, Case
from .variation import Source, sources_of

Stack = tuple[Site, ...]
# A loop ends; a jump goes past the call; an `except` block is entered instead of the rest.
Kind = Literal["condition", "loop", "jump", "handler"]

_EXIT = re.compile(r"(sys\.|os\._)?exit|quit")
_FOR_SOME_RANKS = re.compile(r"(?i)rank_?(zero|0)|(main|master)_(process|only)|on_(main|process)")


@dataclass(frozen=True)
class Decider:
    kind: Kind
    node: Any
    # The frames above the one that it is in.
    callers: Stack
    site: Site = field(compare=False)
    # The value that its test must have for the call to be reached.
    needs: bool = field(default=True, compare=False)
    # Of a jump, the word that makes it.
    word: str = field(default="", compare=False)

    @property
    def test(self) -> ast.expr | None:
        if isinstance(self.node, ast.BoolOp):
            return self.node.values[0]
        if isinstance(self.node, ast.expr) and not isinstance(self.node, ast.IfExp):
            return self.node  # A decorator.
        return getattr(self.node, "test", None) or getattr(self.node, "iter", None)

    @property
    def sources(self) -> set[Source]:
        """What may make it go one way on one rank, and another way on another."""
        if self.test is None:
            return {"data"}
        if self.test is self.node:
            return {"rank"}
        found = sources_of(self.test)
        # As in `try: next(batches)`, with `except StopIteration: break`.
        return found | {"data"} if self.kind == "loop" and _ends_on_error(self.node) else found


class Control:
    def __init__(self, case: Case) -> None:
        self._case = case

    def site(self, file: str, line: int) -> Site:
        lines = self._case.source.get(file, "").split("\n")
        text = lines[line - 1].strip() if 0 < line <= len(lines) else ""
        return Site(file, line, shorten(text, MAX_CODE))

    def node_at(self, site: Site) -> Any:
        """The last call that begins on the line, else its statement."""
        tree = self._case.syntax_trees.get(site.file)
        statements = [
            node
            for node in (ast.walk(tree) if tree else ())
            if isinstance(node, ast.stmt) and node.lineno <= site.line <= (node.end_lineno or 0)
        ]
        statement = max(statements, key=flow.start, default=None)
        if statement is None or hasattr(statement, "body"):
            return statement
        calls = [
            n for n in ast.walk(statement) if isinstance(n, ast.Call) and n.lineno == site.line
        ]
        guarded = [call for call in calls if flow.guards(call) != flow.guards(statement)]
        # Of several calls under different conditions, nobody knows which was made.
        return (
            guarded[0] if len(guarded) == len(calls) == 1 or _is_nest(guarded, calls) else statement
        )

    def deciders(self, stack: Stack) -> list[Decider]:
        """Innermost first."""
        found: list[Decider] = []
        for depth in reversed(range(len(stack))):
            if (node := self.node_at(stack[depth])) is not None:
                for kind, decider, needs, word in _deciders_of(node):
                    site = self.site(stack[depth].file, decider.lineno)
                    found.append(Decider(kind, decider, stack[:depth], site, needs, word))
        return list(dict.fromkeys(found))

    def comes_first(self, previous: Stack, a: Stack, b: Stack) -> bool | None:
        """Whether code that runs on from `previous` meets `a` before `b`. None if unknown."""
        depth = next(
            (i for i, pair in enumerate(zip(a, b, strict=False)) if len(set(pair)) > 1), -1
        )
        one, other = (self.node_at(stack[depth]) if depth >= 0 else None for stack in (a, b))
        if one is None or other is None or flow.scope_of(one) is not flow.scope_of(other):
            return None
        is_beside = len(previous) > depth and previous[:depth] == a[:depth]
        last = self.node_at(previous[depth]) if is_beside else None
        if last is None or flow.scope_of(last) is not flow.scope_of(one):
            return flow.start(one) < flow.start(other)
        # A call that leads back into the function of the last one may not have returned at all.
        return _distance(last, one, len(a) > depth + 1) < _distance(last, other, len(b) > depth + 1)


def _is_nest(guarded: list[ast.Call], calls: list[ast.Call]) -> bool:
    """Whether the guarded calls are one call with others in its arguments, beside mere tests."""
    tests = {
        part
        for call in guarded
        for guard in flow.guards(call)
        for part in ast.walk(getattr(guard.node, "test", None) or _first_value(guard.node))
    }
    return bool(guarded) and set(calls) <= tests.union(ast.walk(guarded[0]))


def _first_value(node: ast.AST) -> ast.AST:
    return node.values[0] if isinstance(node, ast.BoolOp) else ast.Pass()


def _distance(last: Any, node: Any, is_deeper: bool) -> tuple[flow.Position, flow.Position]:
    here = flow.start(node)
    if here > flow.start(last) or (
        is_deeper and flow.statement_of(node) is flow.statement_of(last)
    ):
        return here, here
    around = _loops(last)
    shared = next((loop for loop in _loops(node) if loop in around), None)
    # It is reached by going round a loop, or by a new call of the function.
    return (flow.end(shared) if shared else (2**31, 0)), here


def _loops(node: Any) -> list[Any]:
    """Innermost first. A loop's own line, where it gets its next item, counts as inside."""
    return [*([node] if isinstance(node, flow.LOOPS) else []), *flow.loops_around(node)]


def _deciders_of(node: Any) -> Iterator[tuple[Kind, Any, bool, str]]:
    around = list(flow.lineage(node))
    for guard in flow.guards(node):
        if guard.node not in around:
            continue  # An early exit, which is found below.
        if guard.arm in ("true", "false"):
            yield "condition", guard.node, guard.arm == "true", ""
        elif isinstance(guard.node, ast.BoolOp):
            yield "condition", guard.node, isinstance(guard.node.op, ast.And), ""
        elif guard.arm == "handler":
            yield "handler", guard.node, True, ""
        elif guard.arm == "try":
            going_on = (h for h in guard.node.handlers if not isinstance(h.body[-1], ast.Raise))
            yield "jump", next(going_on), False, "except"
    yield from _jumps_past(node, around)
    for loop in _loops(node):
        yield "loop", loop, True, ""
    for decorator in getattr(flow.scope_of(node), "decorator_list", ()):
        if _FOR_SOME_RANKS.search(ast.unparse(decorator)):
            yield "condition", decorator, True, ""


def _jumps_past(node: Any, around: list[Any]) -> Iterator[tuple[Kind, Any, bool, str]]:
    loops = _loops(node)
    for jump in sorted(flow.own_nodes(flow.scope_of(node)), key=flow.start, reverse=True):
        if not (word := _jump_word(jump)):
            continue
        its_loops, is_above = flow.loops_around(jump), flow.start(jump) < flow.start(node)
        if word in ("break", "continue"):
            skips = its_loops[:1] != [] and its_loops[0] in loops and (is_above or word == "break")
        else:
            skips = is_above or any(loop in loops for loop in its_loops)
        if not skips:
            continue
        for guard in flow.guards(jump):
            if guard.node not in flow.lineage(jump) or guard.arm not in (
                "true",
                "false",
                "handler",
            ):
                continue
            if guard.node in around:
                break
            if not _catches_the_end(guard.node):
                yield "jump", guard.node, guard.arm == "false", word


def _jump_word(node: ast.AST) -> str:
    if isinstance(node, (ast.Return, ast.Break, ast.Continue)):
        return type(node).__name__.lower()
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    return called if _EXIT.fullmatch(called) else ""


def _catches_the_end(node: ast.AST) -> bool:
    caught = node.type if isinstance(node, ast.ExceptHandler) else None
    return caught is not None and "StopIteration" in ast.unparse(caught)


def _ends_on_error(loop: Any) -> bool:
    return any(
        _catches_the_end(node) and flow.leaves_the_block(node.body)  # type: ignore[attr-defined]
        for node in ast.walk(loop)
    )
