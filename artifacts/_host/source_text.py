"""Reads source from wherever it is: a file, a zip, or a notebook's memory."""

import ast
import linecache
import os
import stat
import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import decode_source
from typing import Any

from .._containment import Unavailable
from .._records.failure import SourceContext
from .._values.redaction.clipping import clip
from .._values.redaction.redactor import Redactor
from .sites import is_user_file
from .user_files import is_pseudo_file

MAX_FILE_BYTES = 2 * 2**20
CONTEXT_LINES = 5
MAX_LINE = 400


def read_source(filename: str, module_globals: Mapping[str, Any] | None = None) -> str:
    """The file's text with plain line ends. Raises Unavailable, with the reason."""
    text = remembered_source(filename)
    if text is None:
        try:
            text = _read_file(filename)
        except Unavailable:
            text = _cached_source(filename, module_globals)
            if not text:
                raise
    if len(text) > MAX_FILE_BYTES:
        raise Unavailable(f"larger than {MAX_FILE_BYTES // 2**20} MB")
    return text


def remembered_source(filename: str) -> str | None:
    """Source that only `linecache` has, as for a notebook's cells: it is entered with no mtime."""
    entry: Any = linecache.cache.get(filename)
    if entry is not None and len(entry) == 4 and entry[1] is None:
        return "".join(entry[2])
    return None


def split_lines(text: str) -> list[str]:
    """Lines as Python counts them; `splitlines` also breaks at form feeds."""
    return text.removesuffix("\n").split("\n")


def _read_file(filename: str) -> str:
    if is_pseudo_file(filename):
        raise Unavailable("the code did not come from a file")
    try:
        # Opening a pipe, as in `python <(...)`, could block for good.
        if not stat.S_ISREG(os.stat(filename).st_mode):
            raise Unavailable("not a regular file")
        with open(filename, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise Unavailable("the file does not exist") from None
    except (OSError, ValueError) as error:
        raise Unavailable(f"cannot be read: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_FILE_BYTES:
        raise Unavailable(f"larger than {MAX_FILE_BYTES // 2**20} MB")
    if b"\0" in data:
        raise Unavailable("not a text file")
    try:
        return decode_source(data)
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise Unavailable(f"Python cannot decode it: {error}") from None


def _cached_source(filename: str, module_globals: Mapping[str, Any] | None) -> str:
    """A deleted file's cached copy, or what its loader has, as for a zip."""
    if os.path.exists(filename):
        return ""
    # The loader is somebody else's code.
    with suppress(Exception):
        return "".join(linecache.getlines(filename, module_globals and dict(module_globals)))  # type: ignore[arg-type]
    return ""


class SourceContexts:
    """The lines around a frame's line. Each file is read once."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._files: dict[str, list[str]] = {}

    def around(
        self, filename: str, line: int | None, module_globals: Mapping[str, Any] | None = None
    ) -> SourceContext | None:
        if filename not in self._files:
            self._files[filename] = self._read(filename, module_globals)
        lines = self._files[filename]
        if line is None or not 1 <= line <= len(lines):
            return None
        first = max(1, line - CONTEXT_LINES)
        shown = [
            text if len(text) <= MAX_LINE else clip(text, self._redactor, MAX_LINE)
            for text in lines[first - 1 : line + CONTEXT_LINES]
        ]
        return SourceContext(first, shown)

    def _read(self, filename: str, module_globals: Mapping[str, Any] | None) -> list[str]:
        try:
            text = read_source(filename, module_globals)
        except Unavailable:
            return []
        if is_user_file(filename):
            # A secret that spans lines, such as a private key, shows only in the whole file.
            text = self._redactor.text(text, python=True)
        return split_lines(text)


def compile_quietly(filename: str, *, as_tree: bool = False) -> Any:
    """The file's code or syntax tree, without repeating its SyntaxWarnings."""
    text, flags = read_source(filename), ast.PyCF_ONLY_AST if as_tree else 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(text, filename, "exec", flags, dont_inherit=True)


def syntax_tree(filename: str) -> ast.Module | None:
    try:
        tree: ast.Module = compile_quietly(filename, as_tree=True)
    except (Unavailable, SyntaxError, ValueError, RecursionError):
        return None
    return tree
