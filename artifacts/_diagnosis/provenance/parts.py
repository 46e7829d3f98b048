"""Where the user's source makes a part of a model, where it uses it, and under what condition."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from ..._records.clues import Holder, ModelPart
from ..._records.site import Site
from .. import flow
from ..case import Case
from .source import find_nodes


class PartInSource(NamedTuple):
    # The attribute of one of the user's classes that is the part, or else the nearest around it.
    attribute: str
    is_the_part: bool
    made: Site | None
    uses: list[Site]
    # Set if every use is under a condition: that of the first.
    condition: Site | None


def find_part(case: Case, part: ModelPart) -> PartInSource | None:
    for holder in part.holders:
        mentions = _mentions(case, holder)
        made = [site for node, site in mentions if isinstance(node.ctx, ast.Store)]
        if not made:
            continue
        loads = [node for node, _ in mentions if isinstance(node.ctx, ast.Load)]
        uses = [use for node in loads if not _is_in_init(node) for use in _through_loop(node)]
        tests = [_test_around(use) for use in uses]
        return PartInSource(
            holder.attribute,
            holder is part.holders[0],
            made[0] if len(made) == 1 else None,
            _sites(case, uses),
            _sites(case, tests[:1])[0] if tests and all(tests) else None,
        )
    return None


def _mentions(case: Case, holder: Holder) -> list[tuple[ast.Attribute, Site]]:
    """As `self.name` in the holder's classes, and as anything else's attribute."""

    def is_wanted(node: ast.AST) -> bool:
        if not isinstance(node, ast.Attribute) or node.attr != holder.attribute:
            return False
        if ast.unparse(node.value) != "self":
            return isinstance(node.ctx, ast.Load) and _is_called(node)
        return _class_around(node) in holder.classes

    return [(n, site) for n, site in find_nodes(case, is_wanted) if isinstance(n, ast.Attribute)]


def _is_called(node: ast.AST) -> bool:
    return getattr(flow.parent(node), "func", None) is node


def _class_around(node: ast.AST | None) -> str | None:
    while node is not None and not isinstance(node, ast.ClassDef):
        node = flow.parent(node)
    return None if node is None else node.name


def _is_in_init(node: ast.AST) -> bool:
    return getattr(flow.scope_of(node), "name", "") == "__init__"


def _through_loop(node: ast.AST) -> list[ast.AST]:
    """In `for layer in self.layers`, the calls of `layer` are the uses. A mere test is none."""
    around = flow.statement_of(node)
    if isinstance(around, ast.If):
        return []
    if not isinstance(around, ast.For):
        return [node]
    names = {name.id for name in ast.walk(around.target) if isinstance(name, ast.Name)}
    inside = (name for name in ast.walk(around) if isinstance(name, ast.Name))
    return [name for name in inside if name.id in names and _is_called(name)] or [node]


def _test_around(node: ast.AST) -> ast.AST | None:
    arms = (guard for guard in flow.guards(node) if guard.arm in ("true", "false"))
    # An `if` that only raises did not fire, or there would have been no backward.
    passed = (arm.node for arm in arms if not _only_raises(arm))
    return next((condition.test for condition in passed), None)


def _only_raises(guard: flow.Guard) -> bool:
    is_past = isinstance(guard.node, ast.If) and guard.arm == "false"
    return is_past and flow.leaves_the_block(guard.node.body, (ast.Raise,))


def _sites(case: Case, nodes: Sequence[ast.AST | None]) -> list[Site]:
    return [site for _, site in find_nodes(case, lambda node: node in nodes)]
