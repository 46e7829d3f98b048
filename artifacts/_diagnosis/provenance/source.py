"""Looks things up in the user's source, as the bundle holds it."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from ..._storage.reader import BundleReader
from ..._values.text import shorten
from .tape import Json

MAX_FILES = 40
_MAX_FILE_BYTES = 400_000
_MAX_CODE = 140


class SourceLines:
    def __init__(self, reader: BundleReader, first: list[str]) -> None:
        """`first` names the files to search before the others."""
        self._reader = reader
        self._first = first

    @cached_property
    def _files(self) -> dict[str, tuple[ast.Module, list[str]]]:
        listed = (self._reader.data("source") or {}).get("files", [])
        stored = {each["path"]: each["stored"] for each in listed if each["stored"]}
        # Files outside the project are searched only if the traceback passes through them.
        own = [path for path, name in stored.items() if not name.startswith("source/_outside/")]
        paths = [path for path in dict.fromkeys((*self._first, *own)) if path in stored]
        parsed = {}
        for path in paths[:MAX_FILES]:
            if (self._reader.size(stored[path]) or 0) <= _MAX_FILE_BYTES:
                text = self._reader.read_text(stored[path]) or ""
                try:
                    parsed[path] = (ast.parse(text), text.split("\n"))
                except (SyntaxError, ValueError, RecursionError):
                    continue
        return parsed

    def find(self, wanted: Callable[[ast.AST], bool]) -> Iterator[tuple[Any, Json]]:
        """Matching nodes with their sites, in reading order."""
        for path, (tree, _) in self._files.items():
            nodes: list[Any] = [n for n in ast.walk(tree) if hasattr(n, "lineno") and wanted(n)]
            for node in sorted(nodes, key=lambda each: each.lineno):
                yield node, self._site(path, node.lineno)

    def calls_to(self, name: str) -> list[tuple[ast.Call, Json]]:
        """Calls whose function, as written, ends in `name`."""
        return list(
            self.find(lambda n: isinstance(n, ast.Call) and ast.unparse(n.func).endswith(name))
        )

    def assignments(self, name: str | None) -> list[Json]:
        """Where a variable, or an attribute given as `.name`, is given a value."""
        name = re.split(r"\[", name or "")[0]
        name = f".{name[5:]}" if name.startswith("self.") else name
        name = name if name.startswith(".") else name.partition(".")[0]
        return [site for _, site in self.find(lambda node: name in _targets(node))] if name else []

    def last_assignment(self, name: str | None, used_at: Json | None) -> Json | None:
        """The nearest assignment above a line, in the same function."""
        if used_at is None or used_at["file"] not in self._files:
            return None
        start = self.enclosing(used_at, ast.FunctionDef, ast.AsyncFunctionDef)
        first_line = start.lineno if start else 0
        above = [
            site
            for site in self.assignments(name)
            if site["file"] == used_at["file"] and first_line <= site["line"] <= used_at["line"]
        ]
        return above[-1] if above else None

    def enclosing(self, site: Json, *kinds: type) -> Any:
        """The innermost node of these kinds around a line, or None."""
        tree = self._files.get(site["file"], (ast.Module([], []),))[0]
        nodes: list[Any] = [node for node in ast.walk(tree) if isinstance(node, kinds)]
        around = [node for node in nodes if node.lineno <= site["line"] <= node.end_lineno]
        return max(around, key=lambda node: node.lineno, default=None)

    def _site(self, path: str, line: int) -> Json:
        text = self._files[path][1][line - 1].strip()
        return {"file": path, "line": line, "code": shorten(text, _MAX_CODE)}


def _targets(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign):
        targets = [node.target] if node.value else []
    elif isinstance(node, (ast.AugAssign, ast.For, ast.NamedExpr)):
        targets = [node.target]
    else:
        return set()
    stored = [
        each
        for target in targets
        for each in ast.walk(target)
        if isinstance(getattr(each, "ctx", None), ast.Store)
    ]
    names = {each.id for each in stored if isinstance(each, ast.Name)}
    return names | {f".{each.attr}" for each in stored if isinstance(each, ast.Attribute)}
