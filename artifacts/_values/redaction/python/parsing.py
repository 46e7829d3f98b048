"""Parses text that may not be Python, without a warning and with positions in characters."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_ESCAPE = re.compile(r"""\\(?:[\\'"]|(?!\r?\n))""")
# `1if x else 2` makes the parser warn.
_NUMBER_AT_KEYWORD = re.compile(r"\d(?<!\w\d)[\w.]{0,40}?(?=and|else|for|i[fns]|not|or)")
_LONE_RETURN = re.compile(r"\r(?!\n)")
_NOT_ASCII = re.compile(r"[^\x01-\x7f]")
_PIECE = re.compile(
    r"#([^\r\n]*)"
    r'|"""(.*?)(?:"""|\Z)'
    r"|'''(.*?)(?:'''|\Z)"
    r'|"([^"\\\r\n]*(?:\\\r?\n[^"\\\r\n]*)*)"?'
    r"|'([^'\\\r\n]*(?:\\\r?\n[^'\\\r\n]*)*)'?",
    re.DOTALL,
)
_STATEMENT_START = re.compile(r"^(?!else\b|elif\b|except\b|finally\b)[A-Za-z_%!]", re.MULTILINE)
_NOT_A_LINE_END = re.compile(r"[^\n]")


class Piece(NamedTuple):
    """The inside of a string or a comment."""

    start: int
    end: int
    # What opens it: a quote, three quotes or "#".
    opener: str


def plain_copy(text: str) -> str:
    """As long as the text and of the same syntax, but in ASCII and without escapes."""
    if text.startswith("\ufeff"):
        text = "\f" + text[1:]
    if not text.isascii() or "\0" in text:
        text = _NOT_ASCII.sub("_", text)
    return _NUMBER_AT_KEYWORD.sub(_filler, _ESCAPE.sub(_filler, _LONE_RETURN.sub(" ", text)))


def _filler(match: re.Match[str]) -> str:
    return "_" * len(match[0])


def parse(plain: str) -> ast.Module | None:
    try:
        return ast.parse(plain)
    # Python 3.11 raises SystemError if another thread is parsing too.
    except (SyntaxError, ValueError, RecursionError, MemoryError, SystemError):
        return None


def pieces(plain: str, start: int = 0, end: int | None = None) -> Iterator[Piece]:
    for match in _PIECE.finditer(plain, start, len(plain) if end is None else end):
        inside = match.span(match.lastindex or 0)
        yield Piece(*inside, plain[match.start() : inside[0]])


def without_broken_statements(plain: str) -> str:
    """Blanks the top-level statements that do not parse, such as a notebook's `%pip install`."""
    starts, strings = [0], pieces(plain)
    string = next(strings, None)
    for match in _STATEMENT_START.finditer(plain, 1):
        while string and string.end <= match.start():
            string = next(strings, None)
        if not (string and string.start <= match.start()):
            starts.append(match.start())
    statements = (plain[start:end] for start, end in pairwise([*starts, len(plain)]))
    return "".join(text if parse(text) else _NOT_A_LINE_END.sub(" ", text) for text in statements)
