"""What each name of one Python file can be bound to, wherever in its scope that happens."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from ..keys import suspicion
from .naming import Named, assignments, callee, defined_by, name_of, named_values, string_of
from .parsing import pieces

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
# Nodes that neither bind nor name anything themselves, and are most of a tree.
_SILENT = frozenset(
    {ast.Attribute, ast.Expr, ast.If, ast.Subscript, ast.UnaryOp, ast.arguments, ast.keyword}
)
_BRANCHES = frozenset(
    kind
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST) and kind._fields
) - {ast.Constant}
_STRING_START = re.compile(r"""([A-Za-z]{0,2})["']""")
_BRACES = re.compile(r"\{\{|[{}]")


class Module:
    def __init__(self, text: str, plain: str, tree: ast.Module) -> None:
        self.text, self.tree, self._plain = text, tree, plain
        self._line_starts = [0, *accumulate(len(line) + 1 for line in plain.split("\n"))]
        # The values that get a suspicious name.
        self.suspects: list[Named] = []
        self.calls: dict[str, list[ast.Call]] = defaultdict(list)
        # Defaults of flags and variables, by the name under which the program reads them.
        self.defaults: dict[str, list[ast.AST]] = defaultdict(list)
        self.returns: dict[ast.AST, list[ast.expr]] = defaultdict(list)
        self.scope_of: dict[ast.AST, ast.AST] = {}
        self.bound: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._globals: set[tuple[ast.AST, str]] = set()
        # In the order of the source, so that `global` comes before what it governs.
        pending: list[tuple[ast.AST, ast.AST]] = [(tree, tree)]
        while pending:
            node, scope = pending.pop()
            self.scope_of[node] = scope
            if type(node) is ast.Name:
                continue
            if type(node) not in _SILENT:
                self._note(node, scope)
            inner = node if isinstance(node, _SCOPES) else scope
            for field in reversed(node._fields):
                value = getattr(node, field, None)
                for child in reversed(value) if type(value) is list else (value,):
                    if child and type(child) in _BRANCHES:
                        pending.append((child, inner))

    def bindings(self, name: ast.Name) -> list[ast.AST]:
        scope = self.scope_of.get(name, self.tree)
        while (scope, name.id) not in self.bound and scope is not self.tree:
            scope = self.scope_of[scope]
            if isinstance(scope, ast.ClassDef):  # A method does not see its class's names.
                scope = self.scope_of[scope]
        return self.bound.get((scope, name.id)) or self.bound.get((self.tree, "*"), [])

    def class_around(self, scope: ast.AST) -> ast.ClassDef | None:
        while scope is not self.tree and not isinstance(scope, ast.ClassDef):
            scope = self.scope_of[scope]
        return scope if isinstance(scope, ast.ClassDef) else None

    def written_out(self, node: ast.Constant | ast.JoinedStr) -> Iterator[tuple[int, int]]:
        """The spans of a literal's own text: not its quotes, nor an f-string's fields."""
        start = self._line_starts[node.lineno - 1] + node.col_offset
        end = self._line_starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
        if isinstance(node, ast.Constant) and type(node.value) is int:
            if self._plain[start:end] == str(node.value):
                yield start, end
            return
        # Before Python 3.12, what is inside an f-string may have a wrong position.
        if not (_STRING_START.match(self._plain, start) and self._plain[end - 1 : end] in "'\""):
            return
        depth = 0
        for position, stop, opener in pieces(self._plain, start, end):
            if opener == "#":
                continue
            prefix = self._plain[max(position - len(opener) - 2, start) : position - len(opener)]
            has_fields = depth or "f" in prefix.lower()
            for brace in _BRACES.finditer(self._plain, position, stop) if has_fields else ():
                if brace[0] == "{" and not depth:
                    yield position, brace.start()
                if depth or brace[0] == "{":
                    depth += -1 if brace[0] == "}" else len(brace[0])
                    position = brace.end()
            if not depth:
                yield position, stop

    def _note(self, node: ast.AST, scope: ast.AST) -> None:
        for target, value in assignments(node):
            self._bind(target, value, scope)
            if suspicion(name := name_of(target) or self._looked_up(target)):
                self.suspects.append(Named(name, value))
        self.suspects += (named for named in named_values(node) if suspicion(named.name))
        match node:
            case ast.Call():
                self.calls[callee(node)].append(node)
                for named in defined_by(node):
                    if named.is_lookup:
                        self.defaults[named.name.lstrip("-").replace("-", "_")].append(named.value)
            case (
                ast.FunctionDef(name)
                | ast.AsyncFunctionDef(name)
                | ast.ClassDef(name)
                | ast.arg(name)
            ):
                self.bound[scope, name].append(node)
            case ast.AnnAssign(ast.Name(name)) if isinstance(scope, ast.ClassDef):
                # A dataclass's field is also a parameter.
                self.bound[scope, name].append(node)
                if suspicion(name):
                    self.suspects.append(Named(name, node))
            case ast.Return(result) | ast.Yield(result) if result:
                self.returns[scope].append(result)
            case ast.Lambda(_, body):
                self.returns[node].append(body)
            case ast.Global(names):
                self._globals.update((scope, name) for name in names)
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                source = getattr(node, "module", None) or ""
                for alias in aliases:
                    whole = ast.alias(f"{source}.{alias.name}")
                    self.bound[scope, alias.asname or alias.name.partition(".")[0]].append(whole)

    def _looked_up(self, target: ast.expr) -> str:
        """The key in `os.environ[NAME] = ...`, if NAME is a constant of the module."""
        if isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Name):
            for value in self.bound.get((self.tree, target.slice.id), ())[:1]:
                return string_of(value) or ""
        return ""

    def _bind(self, target: ast.expr, value: ast.expr, scope: ast.AST) -> None:
        """`a.b["c"] = value` binds `a` to `{"b": {"c": value}}`, among its other values."""
        while isinstance(target, ast.Attribute | ast.Subscript):
            key = ast.Constant(target.attr) if isinstance(target, ast.Attribute) else target.slice
            owner = target.value
            is_own = isinstance(owner, ast.Name) and owner.id in ("self", "cls")
            if is_own and (name := string_of(key)) and (cls := self.class_around(scope)):
                self.bound[cls, name].append(value)
                return
            target, value = owner, ast.Dict([key], [value])
            if isinstance(target, ast.Name) and (scope, target.id) not in self.bound:
                scope = self.tree
        if isinstance(target, ast.Name):
            is_global = (scope, target.id) in self._globals
            self.bound[self.tree if is_global else scope, target.id].append(value)
