"""A set of Python files, each parsed only once something leads to it."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from .module import Function, Module
from .parsing import parse, plain_copy, without_broken_statements

# Parsing takes about a second for each of these megabytes.
_MAX_PARSED = 4 * 2**20
_BUILT_IN_METHODS = frozenset({*dir(str), *dir(bytes), *dir(dict), *dir(list), *dir(set)})


class Project:
    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._modules: dict[str, Module | None] = {}
        self._callers: dict[str, list[tuple[Module, ast.Call]]] = {}
        self._parsed = 0
        self._paths: dict[str, list[str]] = {}
        # The files that parse only in part.
        self.broken: set[str] = set()
        for path in sources:
            file = PurePosixPath(path)
            name = file.parent.name if file.stem == "__init__" else file.stem
            self._paths.setdefault(name, []).append(path)

    def module(self, path: str) -> Module | None:
        if path not in self._modules and self._parsed < _MAX_PARSED:
            text = self._sources[path]
            self._parsed += len(text)
            plain = plain_copy(text)
            if (tree := parse(plain)) is None:
                self.broken.add(path)
                tree = parse(without_broken_statements(plain))
            self._modules[path] = Module(text, plain, tree) if tree else None
        return self._modules.get(path)

    def named(self, name: str) -> Iterator[Module]:
        """The modules whose own name this is."""
        return filter(None, map(self.module, self._paths.get(name, ())))

    def calls_to(self, name: str, home: Module) -> list[tuple[Module, ast.Call]]:
        if name in _BUILT_IN_METHODS:
            return []
        if len(self._sources) <= 1:
            return [(home, call) for call in home.calls.get(name, ())]
        if name not in self._callers:
            # Only a call by position can hide a parameter's name.
            call_text = re.compile(rf"{re.escape(name)}\((?!\s*(?:\w+=|\)))")
            paths = (path for path, text in self._sources.items() if call_text.search(text))
            modules = dict.fromkeys([home, *filter(None, map(self.module, paths))])
            self._callers[name] = [(m, call) for m in modules for call in m.calls.get(name, ())]
        return self._callers[name]


def parameters(owner: Function | ast.ClassDef) -> list[str]:
    """Those that a caller can give by position. A class has those of a dataclass."""
    if isinstance(owner, ast.ClassDef):
        fields = (line.target for line in owner.body if isinstance(line, ast.AnnAssign))
        return [field.id for field in fields if isinstance(field, ast.Name)]
    names = [argument.arg for argument in (*owner.args.posonlyargs, *owner.args.args)]
    return names[1:] if names[:1] in (["self"], ["cls"]) else names


def default_of(function: Function, parameter: ast.arg) -> ast.expr | None:
    signature = function.args
    last_first = reversed([*signature.posonlyargs, *signature.args])
    defaults = [
        *zip(last_first, reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    return dict(defaults).get(parameter)


def argument_for(call: ast.Call, name: str, positions: list[str]) -> ast.expr | None:
    given = dict(zip(positions, call.args, strict=False))
    return next((word.value for word in call.keywords if word.arg == name), given.get(name))
