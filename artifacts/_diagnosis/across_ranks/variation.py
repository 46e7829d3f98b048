"""Whether an expression can have another value on another rank. Syntax only."""

from __future__ import annotations

import ast
import re
from typing import Any, Literal

from .. import flow

# `count` is the round of a loop. `data` is whatever cannot be told to be the same everywhere.
Source = Literal["rank", "count", "data"]

_RANK = re.compile(
    r"(?i)(get_)?((local|global|node|world|my|dp|ddp)_)?rank(_?(0|id|zero))?|(local_)?process_index"
    r"|_?is_\w*(main|master|zero|primary|chief|leader|root|rank_?0)(_\w+)?|(master|main)_process"
)
_SETTINGS = re.compile(r"(?i)(self\.)?(args|opts?|cfg|conf|config|flags|hparams)\..*|__name__")
_SAME_EVERYWHERE = re.compile(r"(?i)(get_)?world(_size)?|is_(dist\w*|available|initialized)")
_PURE = ("range", "int", "bool", "min", "max", "tqdm", "trange", "enumerate", "count")
_MOST_STEPS = 4


def sources_of(node: Any, steps: int = _MOST_STEPS) -> set[Source]:
    """Empty for what is the same on every rank at all times."""
    if isinstance(node, ast.Constant):
        return {"rank"} if node.value in ("RANK", "LOCAL_RANK") else set()
    if isinstance(node, ast.Compare) and _only_asks_if_distributed(node):
        return set()
    if isinstance(node, (ast.Name, ast.Attribute)):
        name = node.id if isinstance(node, ast.Name) else node.attr
        if _RANK.fullmatch(name):
            return {"rank"}
        if _SETTINGS.fullmatch(ast.unparse(node)) or _SAME_EVERYWHERE.fullmatch(name):
            return set()
        return _of_variable(node, steps) if isinstance(node, ast.Name) else _of_field(node, steps)
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func).rpartition(".")[2]
        if _RANK.fullmatch(name):
            return {"rank"}
        if _SAME_EVERYWHERE.fullmatch(name):
            return set()
        if name in _PURE:
            return _of_all(node.args, steps)
        reads_variable = name == "getenv" or "environ" in ast.unparse(node.func)
        return _of_all(node.args[:1], steps) if reads_variable else {"data"}
    if isinstance(node, ast.Subscript):
        return sources_of(node.slice, steps) if "environ" in ast.unparse(node.value) else {"data"}
    return _of_all(
        [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)], steps
    )


def _of_all(nodes: list[Any], steps: int) -> set[Source]:
    return {source for node in nodes for source in sources_of(node, steps)}


def _only_asks_if_distributed(test: ast.Compare) -> bool:
    """As in `local_rank != -1`."""
    said = re.search(r"(!= -1|== -1|>= 0|< 0|> -1|is None|is not None)$", ast.unparse(test))
    return bool(said) and sources_of(test.left, 0) == {"rank"}


def _of_field(field: ast.Attribute, steps: int) -> set[Source]:
    """As in `self.chief = rank == 0`. Any other field may be set from outside."""
    owner = flow.parent(flow.scope_of(field))
    values = [
        node.value
        for node in (ast.walk(owner) if isinstance(owner, ast.ClassDef) and steps else ())
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == ast.unparse(field)
    ]
    return {"rank"} if len(values) == 1 and _of_all(values, steps - 1) == {"rank"} else {"data"}


def _of_variable(name: ast.Name, steps: int) -> set[Source]:
    scope, bindings = flow.scope_of(name), []
    while scope is not None and not (bindings := flow.bindings(scope, name.id)):
        if isinstance(scope, flow.FUNCTIONS) and name.id in flow.parameters(scope):
            return {"data"}
        scope = flow.scope_of(scope) if flow.parent(scope) else None
    if not bindings or not steps:
        return {"data"}
    found: set[Source] = set()
    for binding in bindings:
        value = binding.value
        if isinstance(value, ast.Tuple) and len(binding.places) == 1:
            value = dict(enumerate(value.elts)).get(binding.places[0], value)  # type: ignore[arg-type]
        if binding.kind == "loop" and _is_counter(binding):
            found.add("count")
        elif value is None or not isinstance(value, ast.expr) or isinstance(value, ast.List):
            found.add("data")  # A list may have been added to.
        else:
            found |= sources_of(value, steps - 1)
        # What decides that it is set again decides its value, as with a flag or a counter.
        if len(bindings) > 1:
            arms = (guard for guard in flow.guards(binding.target) if guard.arm != "try")
            for guard in arms:
                test = getattr(guard.node, "test", None)
                is_loop = guard.arm == "loop"
                found |= {"count"} if is_loop else sources_of(test, steps - 1) if test else {"data"}
    return found


def _is_counter(binding: flow.Binding) -> bool:
    called = ast.unparse(binding.value.func) if isinstance(binding.value, ast.Call) else ""
    if called == "enumerate":
        return binding.places == (0,)
    return called == "range" and "rank" not in sources_of(binding.value, 1)
