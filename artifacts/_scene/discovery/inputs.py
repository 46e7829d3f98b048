"""Recovers a model's inputs after its call has returned, from the line that called it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..._host.source_text import syntax_tree
from ..._torch.modules import unwrap
from ..._values import peek
from ..additions import Inputs
from ..live_frames import Position, is_built_module, variables

if TYPE_CHECKING:
    from torch import nn

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_MAX_FRAMES = 10


def inputs_from_source(model: nn.Module, positions: list[Position]) -> Inputs | None:
    """The arguments of the last `model(x, y)` before the failing line.

    Only plain variables count, and only if no line in between rebinds them: nothing is evaluated.
    """
    for position in [place for place in reversed(positions) if place.is_user][:_MAX_FRAMES]:
        nodes = list(_nodes_up_to(position))
        scope = {**position.frame.f_globals, **variables(position.frame)}
        calls = [n for n in nodes if isinstance(n, ast.Call) and _calls(n, model, scope)]
        if calls:
            last = max(calls, key=lambda call: call.lineno)
            for name in _rebound_since(last, nodes):
                scope.pop(name, None)
            try:
                return _arguments(last, scope)
            except LookupError:
                return None
    return None


def _nodes_up_to(position: Position) -> Iterator[ast.AST]:
    """The nodes of the frame's own scope that start on or before its line."""
    line = position.line or 0
    scope: ast.AST | None = syntax_tree(position.filename)
    if scope is None:
        return
    for node in ast.walk(scope):
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if is_function and node.name == position.function:  # type: ignore[attr-defined]
            scope = node if _spans(node, line) else scope
    pending = list(ast.iter_child_nodes(scope))
    for node in pending:
        if getattr(node, "lineno", 0) <= line and not isinstance(node, _SCOPES):
            yield node
            pending += ast.iter_child_nodes(node)


def _spans(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= node.end_lineno)


def _calls(call: ast.Call, model: nn.Module, scope: dict[str, Any]) -> bool:
    callee = call.func
    if isinstance(callee, ast.Attribute) and callee.attr == "forward":
        callee = callee.value
    try:
        value = _value(callee, scope)
    except LookupError:
        return False
    return is_built_module(value) and unwrap(value) is model


def _rebound_since(call: ast.Call, nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr | ast.For):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            last_line = node.lineno if isinstance(node, ast.For) else node.end_lineno or 0
            if last_line >= call.lineno:
                parts = (part for target in targets for part in ast.walk(target))
                yield from (part.id for part in parts if isinstance(part, ast.Name))


def _arguments(call: ast.Call, scope: dict[str, Any]) -> Inputs:
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for node in call.args:
        if isinstance(node, ast.Starred):
            args += _container(_value(node.value, scope), list, tuple)
        else:
            args.append(_value(node, scope))
    for keyword in call.keywords:
        value = _value(keyword.value, scope)
        kwargs.update({keyword.arg: value} if keyword.arg else _container(value, dict))
    return Inputs(tuple(args), kwargs)


def _container(value: Any, *kinds: type) -> Any:
    if peek.inherits(value, "collections", "UserDict"):
        value = peek.attributes(value)["data"]
    if not any(type(value) is kind for kind in kinds):
        raise LookupError
    return value


def _value(node: ast.expr, scope: dict[str, Any]) -> Any:
    """Raises LookupError for anything that would have to be computed."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return scope[node.id]
    if isinstance(node, ast.Attribute):
        stored = peek.attributes(_value(node.value, scope))
        return (
            stored[node.attr]
            if node.attr in stored
            else _container(stored["_modules"], dict)[node.attr]
        )
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        container = _container(_value(node.value, scope), list, tuple, dict)
        if type(container) is dict or type(node.slice.value) is int:
            return container[node.slice.value]
    raise LookupError
