"""Finds the lines that freeze parameters, and the names by which they choose them."""

import ast
from collections.abc import Iterator

from .. import wording
from ..case import Case
from ..wording import code
from .tape import Json

_MAX_LINES = 2


def freezing_evidence(facts: Case) -> list[str]:
    found = list(facts.source.find(_sets_requires_grad))
    evidence = [f"It is set on {facts.quoted(site)}." for _, site in found[-_MAX_LINES:]]
    names = [each["name"] for each in facts.parameters]
    for node, site in found:
        condition = facts.source.enclosing(site, ast.If)
        for label, text in _selectors(facts, [node, *([condition.test] if condition else [])]):
            if names and not any(text in name for name in names):
                tops = dict.fromkeys(name.partition(".")[0] for name in names)
                evidence.insert(
                    0,
                    f"{label} matches no parameter: their names begin with "
                    f"{wording.codes(tops, 6)}.",
                )
    return evidence


def _sets_requires_grad(node: ast.AST) -> bool:
    """A bare `requires_grad_()` is for an input, and chooses nothing."""
    if isinstance(node, ast.Assign):
        return any(getattr(each, "attr", None) == "requires_grad" for each in node.targets)
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "requires_grad_":
        return bool(node.args or node.keywords)
    return False


def _selectors(facts: Case, nodes: list[ast.AST]) -> Iterator[tuple[str, str]]:
    """The strings that these expressions use: written out, or in a variable of the same name."""
    parts = [part for node in nodes for part in ast.walk(node)]
    for part in parts:
        if isinstance(part, ast.Constant) and isinstance(part.value, str) and part.value:
            yield code(repr(part.value)), part.value
    used = {getattr(part, "id", None) or getattr(part, "attr", None) for part in parts}
    for frame in facts.user_frames:
        for local in frame["locals"]:
            for holder in (local, *local.get("items", ())):
                for text in _strings(holder) if holder["name"] in used else ():
                    yield f"{code(repr(text))} in {code(holder['name'])}", text


def _strings(summary: Json) -> list[str]:
    texts = [each["text"] for each in (summary, *summary.get("items", ())) if each["type"] == "str"]
    return [text[1:-1] for text in texts if len(text) > 2 and text[0] == text[-1]]
