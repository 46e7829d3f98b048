"""Finds the lines that freeze parameters, and the names by which they choose them."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from ..._records.site import Site
from ..._records.values import ValueSummary
from ..case import Case
from .source import enclosing, find_nodes


class Selector(NamedTuple):
    """A string that a freezing line uses. Without a `variable`, it is written out there."""

    text: str
    variable: str | None


class Freezing(NamedTuple):
    sites: list[Site]
    # Those that are part of no parameter's name, the last in the source first.
    unmatched: list[Selector]


def find_freezing(case: Case) -> Freezing:
    names = [parameter.name for parameter in case.parameters]
    sites: list[Site] = []
    selectors: list[Selector] = []
    for node, site in find_nodes(case, _sets_requires_grad):
        condition = enclosing(case, site, ast.If)
        sites.append(site)
        selectors += _selectors(case, [node, condition.test] if condition else [node])
    unmatched = [
        selector
        for selector in reversed(selectors)
        if names and not any(selector.text in name for name in names)
    ]
    return Freezing(sites, unmatched)


def requires_grad_sites(case: Case) -> list[Site]:
    """Every place that sets it, to either value."""

    def is_setting(node: ast.AST) -> bool:
        if not isinstance(node, ast.Attribute):
            return False
        is_stored = isinstance(node.ctx, ast.Store)
        return node.attr == ("requires_grad" if is_stored else "requires_grad_")

    return [site for _, site in find_nodes(case, is_setting)]


def _sets_requires_grad(node: ast.AST) -> bool:
    """A bare `requires_grad_()` is for an input, and chooses nothing."""
    if isinstance(node, ast.Assign):
        return any(getattr(target, "attr", None) == "requires_grad" for target in node.targets)
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "requires_grad_":
        return bool(node.args or node.keywords)
    return False


def _selectors(case: Case, nodes: list[ast.AST]) -> Iterator[Selector]:
    """The strings that these expressions use: written out, or in a variable of the same name."""
    parts = [part for node in nodes for part in ast.walk(node)]
    for part in parts:
        if isinstance(part, ast.Constant) and isinstance(part.value, str) and part.value:
            yield Selector(part.value, None)
    used = {getattr(part, "id", None) or getattr(part, "attr", None) for part in parts}
    for frame in case.user_frames:
        for local in frame.locals:
            for holder in (local, *local.items):
                if holder.name in used:
                    yield from (Selector(text, holder.name) for text in _strings(holder))


def _strings(summary: ValueSummary) -> list[str]:
    reprs = [value.text for value in (summary, *summary.items) if value.type == "str"]
    return [text[1:-1] for text in reprs if len(text) > 2 and text[0] == text[-1]]
