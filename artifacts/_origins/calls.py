"""The call that the user's failing line made, with the values that it was given."""

import ast
from collections.abc import Callable
from contextlib import suppress
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

from .._host.sites import Site
from .._host.tracebacks import cause_chain
from .._values import peek
from . import evaluation, reading
from .inquiry import Inquiry
from .program import Program
from .reading import UNKNOWN, is_known
from .run import Ref

_SECONDS = 0.5
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
}


class RefusedCall(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    site: Site


def refused_call(error: BaseException) -> RefusedCall | None:
    """None unless the line was making a call, all of whose parts can be worked out."""
    run = Inquiry(Program(), cause_chain(error))
    level = run.users_level
    if level is None or level.ref is None or not isinstance(level.ref.node, ast.Call):
        return None
    call = level.ref
    args: list[Any] = []
    run.allow(_SECONDS)
    for node in call.node.args:
        value = run.value(call.to(node.value if isinstance(node, ast.Starred) else node))
        spread = reading.sequence(value) if isinstance(node, ast.Starred) else [value]
        args += [UNKNOWN] if spread is None else spread
    function, kwargs = run.value(call.to(call.node.func)), evaluation.keywords_of(run, call)
    if kwargs is None or not all(map(is_known, (function, *args, *kwargs.values()))):
        return None
    code = level.frame.f_code
    return RefusedCall(
        function, tuple(args), kwargs, Site(code.co_filename, level.line, code.co_name)
    )


def refused_operator(error: BaseException) -> RefusedCall | None:
    """The same for `a + b` or `a[b]` on a tensor, as a call of its class's method."""
    run = Inquiry(Program(), cause_chain(error))
    level = run.users_level
    if level is None or level.ref is None:
        return None
    node = level.ref.node
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        name, operands = _OPERATORS[type(node.op)], (node.left, node.right)
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        name, operands = "getitem", (node.value, node.slice)
    else:
        return None
    run.allow(_SECONDS)
    args = tuple(_operand(run, level.ref.to(operand)) for operand in operands)
    if not all(map(is_known, args)) or not peek.is_tensor(args[0]):
        return None
    code = level.frame.f_code
    method = peek.class_attribute(type(args[0]), f"__{name}__")
    return RefusedCall(method, args, {}, Site(code.co_filename, level.line, code.co_name))


def _operand(run: Inquiry, ref: Ref) -> Any:
    """Also a slice of a plain tensor, as in `x + self.positions[:length]`: that is only a view."""
    node = ref.node
    if isinstance(node, ast.Slice):
        ends = [end and run.value(ref.to(end)) for end in (node.lower, node.upper, node.step)]
        return slice(*ends) if all(type(end) in (int, NoneType) for end in ends) else UNKNOWN
    if isinstance(node, ast.Tuple):
        items = tuple(_operand(run, ref.to(item)) for item in node.elts)
        return items if all(map(is_known, items)) else UNKNOWN
    if isinstance(node, ast.Subscript):
        whole, index = (_operand(run, ref.to(part)) for part in (node.value, node.slice))
        parts = index if type(index) is tuple else (index,)
        is_plain = peek.is_tensor(whole) and peek.type_name(whole) in ("Tensor", "Parameter")
        if is_plain and all(type(part) in (int, slice, NoneType, EllipsisType) for part in parts):
            with suppress(IndexError, RuntimeError, ValueError):
                return whole[index]
    return run.value(ref)
