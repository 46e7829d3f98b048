"""Source code and other long text on a page, within budgets of time and size."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

from markupsafe import Markup, escape
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from .._records.failure import Frame
from .._storage.bundle_data import BundleData

# Characters in one page. Pygments takes about a second for 300,000.
_HIGHLIGHT_BUDGET = 80_000
_SNIPPET_BUDGET = 40_000
_MAX_LINE = 400
_MAX_SNIPPET_LINES = 21
_LINES_AFTER = 2
_FAILED_MARK = "# <- failed"
# What the markup around a line weighs, in characters.
_LINE_OVERHEAD = 20
_STYLES = (
    (Comment, "c"),
    (String, "s"),
    (Number, "n"),
    (Keyword, "k"),
    (Operator.Word, "k"),
    (Name.Function, "f"),
    (Name.Class, "f"),
    (Name.Decorator, "f"),
    (Name.Builtin, "b"),
    (Name.Exception, "b"),
)


@dataclass(frozen=True)
class Listing:
    lines: list[tuple[int, str]]
    total: int
    # Of a graph: the lines that are marked as having failed.
    failed: tuple[int, ...] = ()

    @property
    def is_cut(self) -> bool:
        return len(self.lines) < self.total


class Listings:
    """The listings of one page. Those asked for first get the colours and the room."""

    def __init__(self, bundle: BundleData) -> None:
        self._bundle = bundle
        self._colour_left = _HIGHLIGHT_BUDGET
        self._snippet_colour_left = _SNIPPET_BUDGET
        self._room = {"source": 600_000, "text": 400_000, "config": 200_000}
        self._coloured: dict[str, tuple[list[str], tuple[str, ...]]] = {}

    def code(self, name: str, *, path: str | None = None, around: int = 1) -> Listing | None:
        """A bundle file of Python. `path` is its name in frames, and line `around` is kept."""
        text = self._bundle.text(name)
        if text is None or self._room["source"] <= 0:
            return None
        lines = _split(text)
        start = max(around - 1000, 0) if 2000 < around <= len(lines) else 0
        shown = self._take(lines[start:], "source", 200_000)
        size = sum(map(len, shown))
        marked: Any = shown
        if start == 0 and size <= self._colour_left:
            self._colour_left -= size
            marked = highlight("\n".join(shown))
            if path:
                self._coloured[path] = (shown, marked)
        return Listing(list(enumerate(marked, start + 1)), len(lines))

    def config(self, name: str, *, around: int = 1) -> Listing | None:
        lines = self._lines(name, "config")
        return self._excerpt(lines, "config", 30_000, around) if lines else None

    def graph(self, name: str) -> Listing | None:
        lines = self._lines(name, "text")
        failed = tuple(number for number, line in enumerate(lines, 1) if _FAILED_MARK in line)
        if not lines:
            return None
        around = failed[0] if failed else len(lines)
        return replace(self._excerpt(lines, "text", 90_000, around), failed=failed)

    def _lines(self, name: str, kind: str) -> list[str]:
        text = self._bundle.text(name) if self._room[kind] > 0 else None
        return [] if text is None else _split(text)

    def _excerpt(self, lines: list[str], kind: str, limit: int, around: int) -> Listing:
        """If not all fit: what leads up to line `around`, what follows it, and the start."""
        numbers = range(1, len(lines) + 1)
        around = min(max(around, 1), len(lines))
        weight = sum(min(len(line), _MAX_LINE) + _LINE_OVERHEAD for line in lines)
        fits = weight <= min(limit, self._room[kind])
        parts = [numbers] if fits else [numbers[:around][::-1], numbers[around:], numbers]
        shown: dict[int, str] = {}
        for part in parts:
            taken = self._take([lines[number - 1] for number in part], kind, limit // len(parts))
            shown.update(zip(part, taken, strict=False))
        return Listing(sorted(shown.items()), len(lines))

    def snippet(self, frame: Frame) -> Listing | None:
        if frame.context is None or not frame.context.lines:
            return None
        first = frame.context.first_line
        lines = [_cut(line.rstrip("\r\n")) for line in frame.context.lines[:_MAX_SNIPPET_LINES]]
        del lines[max((frame.line or 0) - first + 1 + _LINES_AFTER, _LINES_AFTER) :]
        # Colours from the whole file are right even where the snippet starts inside a string.
        plain, coloured = self._coloured.get(frame.file, ([], ()))
        span = slice(first - 1, first - 1 + len(lines))
        text = "\n".join(lines)
        marked: Any = lines
        if plain[span] == lines:
            marked = coloured[span]
        elif text.count('"""') % 2 == 0 and len(text) <= self._snippet_colour_left:
            self._snippet_colour_left -= len(text)
            marked = highlight(text)
        filled = [n for n, line in enumerate(lines) if line.strip() or first + n == frame.line]
        kept = list(enumerate(marked, first))[min(filled, default=0) : max(filled, default=0) + 1]
        return Listing(kept, len(kept))

    def _take(self, lines: list[str], kind: str, limit: int) -> list[str]:
        room = min(limit, self._room[kind])
        taken = []
        for line in lines:
            if room <= 0:
                break
            taken.append(_cut(line))
            weight = len(taken[-1]) + _LINE_OVERHEAD
            room -= weight
            self._room[kind] -= weight
        return taken


@lru_cache(maxsize=512)
def highlight(code: str) -> tuple[Markup, ...]:
    """One piece of markup for each line. Cached, since an export renders its report repeatedly."""
    lines = [""]
    # This entry point leaves line ends and leading blank lines as they are.
    tokens = _lexer().get_tokens_unprocessed(code + "\n")
    for style, run in groupby(tokens, lambda token: _style(token[1])):
        for index, part in enumerate("".join(token[2] for token in run).split("\n")):
            if index:
                lines.append("")
            if part:
                safe = str(escape(part))
                lines[-1] += f'<b class="{style}">{safe}</b>' if style else safe
    return tuple(map(Markup, lines[:-1]))


@cache
def _lexer() -> PythonLexer:
    return PythonLexer()


@cache
def _style(kind: Any) -> str:
    return next((style for parent, style in _STYLES if kind in parent), "")


def _split(text: str) -> list[str]:
    # Not `splitlines`, which also breaks at form feeds and so miscounts Python's lines.
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")


def _cut(line: str) -> str:
    return line if len(line) <= _MAX_LINE else line[:_MAX_LINE] + "…"
