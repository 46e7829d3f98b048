"""The ways in which Python code gives a value a name."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ..keys import suspicion, words_of

# The keywords under which a call takes the value of what it defines or looks up.
VALUE_KEYWORDS = frozenset(
    {"const", "default", "default_factory", "default_value", "defaultValue", "factory"}
    | {"fallback", "value"}
)
_NAME_KEYWORDS = frozenset({"dest", "envvar", "key", "name", "option"})
# A function with one of these in its name takes a name, and then that name's value.
_ACCESSORS = frozenset(
    {"config", "define", "env", "getattr", "getenv", "get", "header", "pop", "putenv", "putheader"}
    | {"param", "set", "setattr", "setdefault", "setenv", "setitem", "update"}
)
_SETTERS = frozenset({"save", "set", "store", "use", "with"})
_LOGINS = frozenset({"auth", "authenticate", "login"})
_NAME = re.compile(r"-{0,2}[A-Za-z_][\w.-]{0,127}")
_LABEL_AT_END = re.compile(r"(?:(-[\w-]{1,60}) |([\w.-]{1,60})(?:=|: ?)|(Bearer) |(://[^/ ]*:))\Z")


class Named(NamedTuple):
    name: str
    value: ast.AST
    # False where the two merely stand side by side.
    is_sure: bool = True
    # Whether the name is given as a string, as in `os.getenv("NAME", value)`.
    is_lookup: bool = False


def string_of(node: ast.AST | None) -> str | None:
    value = node.value if isinstance(node, ast.Constant) else None
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, str) else None


def name_of(node: ast.AST | None) -> str:
    """`a.b` for `x.a.b` and `a["b"]`, `b` for `a.get("b")`; empty if there is none."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name):
            return f"{_last_name(owner)}.{name}"
        case ast.Subscript(owner, key) if _label(key):
            return f"{_last_name(owner)}.{_label(key)}"
        case ast.Call(_, [key, *_]) if callee(node) in ("get", "getenv"):
            return _label(key)
    return ""


def callee(call: ast.Call) -> str:
    return _last_name(call.func)


def item(container: ast.expr, index: int | None = None) -> ast.expr:
    """`container[index]`; without an index, any of its items."""
    return ast.Subscript(container, ast.Constant(index))


def assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each single target with its value."""
    pending: list[tuple[ast.expr, ast.expr]] = []
    match node:
        case ast.Assign(targets, value):
            pending = [(target, value) for target in targets]
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
            pending = [(node.target, node.value)]
        case ast.For() | ast.AsyncFor() | ast.comprehension():
            pending = [(node.target, item(node.iter))]
    for target, value in pending:
        if not isinstance(target, ast.Tuple | ast.List):
            yield target, value
            continue
        shift = 0
        for index, part in enumerate(target.elts):
            shift = len(target.elts) if isinstance(part, ast.Starred) else shift
            pending.append((part, item(value, index - shift)))


def named_values(node: ast.AST) -> Iterator[Named]:
    """All but assignments."""
    match node:
        case ast.arg(name) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
            yield Named(name, node)
        case ast.Call():
            yield from (Named(word.arg, word.value) for word in node.keywords if word.arg)
            yield from defined_by(node)
            yield from _told_by_callee(node)
        case ast.Dict(keys, values):
            fields = {_label(key): value for key, value in zip(keys, values, strict=True)}
            yield from (Named(_label(k), value) for k, value in zip(keys, values, strict=True))
            if "value" in fields:
                yield Named(_label(fields.get("name") or fields.get("key")), fields["value"])
        case ast.BoolOp(ast.Or(), [*earlier, ast.Constant() as last]):
            yield from (Named(name_of(e), last, is_lookup=isinstance(e, ast.Call)) for e in earlier)
        case ast.IfExp(_, first, ast.Constant() as last):
            yield Named(name_of(first), last)
        case ast.Compare() | ast.Match():
            yield from _compared(node)
        case ast.Tuple(items) | ast.List(items):
            yield from _neighbours(items)
        case ast.JoinedStr(parts):
            yield from _labelled(parts)
        case ast.BinOp(left, ast.Add(), right):
            yield from _labelled([left.right if isinstance(left, ast.BinOp) else left, right])


def _compared(node: ast.AST) -> Iterator[Named]:
    match node:
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            yield Named(name_of(left), right)
            yield Named(name_of(right), left)
        case ast.Compare(left, [ast.In() | ast.NotIn()], [right]):
            yield Named(name_of(left), item(right))
        case ast.Match(subject, cases):
            for pattern in (inner for case in cases for inner in ast.walk(case.pattern)):
                if isinstance(pattern, ast.MatchValue):
                    yield Named(name_of(subject), pattern.value)


def defined_by(call: ast.Call) -> Iterator[Named]:
    """`add_argument("--name", default=value)`, `setattr(x, "name", value)` and their like."""
    if len(call.args) + len(call.keywords) < 2:
        return
    names = [_label(argument) for argument in call.args[:3]]
    keywords = [_label(word.value) for word in call.keywords if word.arg in _NAME_KEYWORDS]
    for name in filter(None, [*names, *keywords]):
        for word in call.keywords:
            if word.arg in VALUE_KEYWORDS:
                yield Named(name, word.value, is_lookup=True)
    for name, value in zip(names, call.args[1:], strict=False):
        if name and not name.startswith("-"):
            is_accessor = not _ACCESSORS.isdisjoint(words_of(callee(call))) or name_of(
                call.func
            ).startswith("env.")
            yield Named(name, value, is_sure=is_accessor, is_lookup=is_accessor)


def _told_by_callee(call: ast.Call) -> Iterator[Named]:
    """`set_password(value)`, `BasicAuth(user, value)`, `compare_digest(token, value)`."""
    name, arguments = callee(call), call.args
    if not (words := words_of(name)):
        return
    if words[-1] in _LOGINS:
        yield from (Named("password", word.value) for word in call.keywords if word.arg == "key")
    if not arguments:
        return
    if words[-1] in _LOGINS:
        yield Named("password", arguments[:2][-1], is_sure=len(arguments) == 2)
    elif words[0] in _SETTERS:
        yield Named(name, arguments[-1])
    elif name in ("FTP", "FTP_TLS") and len(arguments) > 2:
        yield Named("password", arguments[2])
    elif name in ("SecretStr", "SecretBytes"):
        yield Named("secret", arguments[0])
    elif words[-1] == "credentials":
        yield from (Named(name, argument, is_sure=False) for argument in arguments)
    elif name in ("compare_digest", "assertEqual") and len(arguments) == 2:
        yield Named(name_of(arguments[0]), arguments[1])
        yield Named(name_of(arguments[1]), arguments[0])
    elif name in ("append", "add", "extend") and isinstance(call.func, ast.Attribute):
        yield Named(name_of(call.func.value), arguments[0], is_sure=False)


def _neighbours(items: list[ast.expr]) -> Iterator[Named]:
    """`("X-Api-Key", value)` and `["--password", value]`."""
    for first, second in pairwise(items):
        name = string_of(first) or ""
        value = string_of(second)
        if suspicion(name) and _NAME.fullmatch(name) and not (value or "").startswith("-"):
            yield Named(name, second, is_sure=name.startswith("--"))
        elif name in ("-u", "--user") and string_of(items[0]) == "curl" and value is None:
            yield Named("password", second)


def _labelled(parts: list[ast.expr]) -> Iterator[Named]:
    """`f"?api_key={value}"`, `"Bearer " + value` and `f"db://user:{value}@host"`."""
    before = ""
    for part in parts:
        text = string_of(part)
        if before and (label := _LABEL_AT_END.search(before[-70:])):
            yield Named(label[1] or label[2] or "password", part, is_sure=False)
        before = before + text if text is not None else before + "{}"
        before = before[-70:]


def _label(node: ast.AST | None) -> str:
    """The name that a string spells, if any."""
    text = string_of(node)
    return text if text and _NAME.fullmatch(text) else ""


def _last_name(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Subscript(_, key):
            return _label(key)
    return ""
