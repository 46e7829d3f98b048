"""Follows a value back to the literals that it can come from. Order and branches are ignored."""

import ast
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from ..keys import is_about_a_secret, words_of
from .module import Function, Module
from .naming import VALUE_KEYWORDS, callee, string_of
from .project import Project, argument_for, default_of, parameters

_MAX_DEPTH = 4
_LOOKUPS = frozenset({"get", "getenv", "pop", "setdefault"})
# These return their first argument, perhaps in another form.
_WRAPPERS = frozenset(
    {"Argument", "Field", "Option", "Secret", "SecretStr", "bytes", "bytearray", "copy", "deepcopy"}
    | {"fromhex", "list", "quote", "quote_plus", "set", "str", "tuple", "unhexlify"}
    | {"b64decode", "b64encode", "urlsafe_b64decode", "urlsafe_b64encode"}
)
_CHOOSERS = frozenset({"choice", "next"})
_SAME_TEXT = frozenset({"copy", "decode", "encode", "lower", "lstrip", "rstrip", "strip", "upper"})
_RECORDS = frozenset({"dict", "namespace"})
# In a trail's keys: the function is called. None there stands for any key.
_CALLED = "()"


class Share(IntEnum):
    """How much of the value a literal is."""

    # It goes into a function that we cannot see.
    INPUT = 0
    PART = 1
    WHOLE = 2


class _Call(NamedTuple):
    module: Module
    node: ast.Call


class Trail(NamedTuple):
    module: Module
    node: ast.AST
    share: Share = Share.WHOLE
    # The value is `node[keys[0]][keys[1]]...`; attributes count as keys.
    keys: tuple[str | int | None, ...] = ()
    # The calls that the trail has entered, whose arguments alone then count.
    calls: tuple[_Call, ...] = ()

    def to(self, node: ast.AST, share: Share = Share.WHOLE) -> "Trail":
        return self._replace(node=node, share=min(share, self.share))

    def into(self, container: ast.AST, key: str | int | None) -> "Trail":
        return self._replace(node=container, keys=(key, *self.keys))

    def out(self, node: ast.AST) -> "Trail":
        return self._replace(node=node, keys=self.keys[1:])


def origins(project: Project, trail: Trail) -> Iterator[Trail]:
    """One step back."""
    if len(trail.keys) > _MAX_DEPTH or len(trail.calls) > _MAX_DEPTH:
        return
    # A function that we cannot see may take anything, so only what is written in its call counts.
    if trail.share is Share.INPUT and not isinstance(trail.node, ast.BoolOp | ast.IfExp):
        return
    match node := trail.node:
        case ast.Name():
            yield from _of_name(trail, node)
        case ast.Attribute(owner, name):
            yield trail.into(owner, name)
            yield from map(trail.to, trail.module.defaults.get(name, ()))
        case ast.Subscript(owner, key):
            yield trail.to(owner) if isinstance(key, ast.Slice) else trail.into(owner, _key(key))
        case ast.Dict() | ast.List() | ast.Tuple() | ast.Set():
            yield from _of_container(trail, node)
        case ast.Call():
            yield from _of_call(trail, node)
        case ast.arg() | ast.AnnAssign():
            yield from _of_parameter(project, trail, node)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            step = trail.out if trail.keys[:1] == (_CALLED,) else trail.to
            yield from map(step, trail.module.returns.get(node, ()))
        case ast.ClassDef() | ast.Module():
            yield from _of_member(trail, node)
        case ast.alias(dotted):
            yield from _of_import(project, trail, dotted)
        case _:
            yield from _of_operation(trail)


def _of_operation(trail: Trail) -> Iterator[Trail]:
    match trail.node:
        case ast.BoolOp(ast.Or(), values):
            yield from map(trail.to, values)
        case ast.BoolOp(_, values):
            yield trail.to(values[-1])
        case ast.IfExp(_, first, second) | ast.BinOp(first, ast.BitOr(), second):
            yield from map(trail.to, (first, second))
        case ast.BinOp(left, ast.Add() | ast.Mod(), right):
            yield from (trail.to(side, Share.PART) for side in (left, right))
        case ast.JoinedStr(parts):
            share = Share.PART if len(parts) > 1 else Share.WHOLE
            yield from (trail.to(p, share) for p in parts if isinstance(p, ast.FormattedValue))
        case ast.NamedExpr(_, value) | ast.Await(value) | ast.FormattedValue(value):
            yield trail.to(value)
        case ast.Starred(value):
            yield trail.into(value, None)
        case ast.ListComp(value) | ast.SetComp(value) | ast.GeneratorExp(value):
            yield trail.out(value)


def _of_name(trail: Trail, name: ast.Name) -> Iterator[Trail]:
    module = trail.module
    if name.id in ("self", "cls") and (cls := module.class_around(module.scope_of[name])):
        yield trail.to(cls)
        return
    for value in module.bindings(name):
        is_star = isinstance(value, ast.alias) and value.name.endswith("*")
        yield trail.into(value, name.id) if is_star else trail.to(value)


def _of_container(trail: Trail, node: ast.Dict | ast.List | ast.Tuple | ast.Set) -> Iterator[Trail]:
    wanted = trail.keys[0] if trail.keys else None
    if isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                yield trail.to(value)
            elif _is_chosen(_key(key), trail):
                yield trail.out(value)
    elif wanted is None:
        yield from map(trail.out, node.elts)
    elif isinstance(wanted, int) and -len(node.elts) <= wanted < len(node.elts):
        yield trail.out(node.elts[wanted])


def _is_chosen(key: str | int | None, trail: Trail) -> bool:
    if not trail.keys:
        return not is_about_a_secret(str(key))
    return trail.keys[0] in (None, key)


def _of_call(trail: Trail, call: ast.Call) -> Iterator[Trail]:
    name, arguments = callee(call), call.args
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    yield trail.into(call.func, _CALLED)._replace(calls=(_Call(trail.module, call), *trail.calls))
    is_record = not _RECORDS.isdisjoint(words_of(name))
    for word in call.keywords:
        if word.arg in VALUE_KEYWORDS:
            yield trail.to(word.value)
        elif _is_chosen(word.arg, trail) and (is_record or trail.keys[:1] == (word.arg,)):
            yield trail.out(word.value)
    if name == "getattr" and len(arguments) > 1:
        name, owner, arguments = "get", arguments[0], arguments[1:]
    if name in _LOOKUPS and arguments:
        # With two names, it may be a ConfigParser's `get(section, option)`.
        is_option = any(word.arg == "fallback" for word in call.keywords)
        yield from map(trail.to, [] if is_option else arguments[1:2])
        if owner:
            yield trail.into(owner, _key(arguments[0]))
    elif name in _WRAPPERS and arguments:
        yield trail.to(arguments[0])
    elif name in _CHOOSERS and arguments:
        yield trail.into(arguments[0], None)
        yield from map(trail.to, arguments[1:])
    elif name == "cast" and arguments:
        yield trail.to(arguments[-1])
    else:
        yield from _of_method(trail, name, owner, call)


def _of_method(trail: Trail, name: str, owner: ast.expr | None, call: ast.Call) -> Iterator[Trail]:
    if owner and name in _SAME_TEXT:
        yield trail.to(owner)
    elif owner and name == "split" and not call.keywords:
        yield trail.out(owner).to(owner, Share.PART)
    elif owner and name in ("format", "join", "replace") and string_of(owner) is not None:
        values = [owner, *call.args, *(word.value for word in call.keywords)]
        yield from (trail.to(value, Share.PART) for value in values)
    elif not trail.keys:
        yield from (trail.to(argument, Share.INPUT) for argument in call.args)


def _of_parameter(project: Project, trail: Trail, node: ast.arg | ast.AnnAssign) -> Iterator[Trail]:
    module = trail.module
    owner = module.scope_of[node]
    assert isinstance(owner, Function | ast.ClassDef)
    name = node.arg if isinstance(node, ast.arg) else getattr(node.target, "id", "")
    if trail.keys and node.annotation:
        yield trail.to(node.annotation)
    called = getattr(owner, "name", "")
    if called == "__init__" and (cls := module.class_around(owner)):
        called = cls.name
    is_entered = bool(trail.calls) and callee(trail.calls[0].node) == called
    calls = trail.calls[:1] if is_entered else project.calls_to(called, module) if called else []
    positions = parameters(owner)
    given = [(caller, argument_for(call, name, positions)) for caller, call in calls]
    for caller, argument in given:
        if argument:
            yield trail._replace(module=caller, node=argument, calls=trail.calls[is_entered:])
    if isinstance(node, ast.arg) and not isinstance(owner, ast.ClassDef):
        default = default_of(owner, node)
        yield from map(trail.to, [default] if default else module.defaults.get(name, ()))


def _of_member(trail: Trail, holder: ast.ClassDef | ast.Module) -> Iterator[Trail]:
    if trail.keys[:1] == (_CALLED,):
        yield trail.out(holder)
    elif trail.keys:
        members = trail.module.bound.get((holder, str(trail.keys[0])))
        if members:
            yield from map(trail.out, members)
        elif isinstance(holder, ast.ClassDef):
            yield from map(trail.to, holder.bases)


def _of_import(project: Project, trail: Trail, dotted: str) -> Iterator[Trail]:
    """`dotted` is a module, or a name in one."""
    *_, parent, last = ["", *dotted.removesuffix(".*").split(".")]
    for module in project.named(last):
        yield trail._replace(module=module, node=module.tree)
    for module in project.named(parent):
        yield trail.into(module.tree, last)._replace(module=module)


def _key(node: ast.AST) -> str | int | None:
    value = node.value if isinstance(node, ast.Constant) else None
    return value if isinstance(value, str | int) else None
