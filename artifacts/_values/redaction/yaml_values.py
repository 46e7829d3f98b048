"""Finds the values that YAML indents below a secret key, also in a patch. Takes linear time."""

import re
from collections.abc import Iterator

from .assignments import is_literal
from .keys import Suspicion, holds_secret, suspicion
from .spans import Found

_LONGEST_KEY_LINE = 300
# A colon with nothing after it but an anchor, a tag, a block's header or a comment.
_OPEN_END = re.compile(
    r":(?:[ \t]{1,40}(?:[&!]\S{1,80}|[|>][\d+-]{0,2})){0,3}(?:[ \t]{1,80}(?:#.{0,200})?)?\r?\n"
)
# git names the top-level key that a hunk is under in the hunk's header.
_KEY = re.compile(
    r"""(?:(?P<hunk>@@[-+\d, ]+@@ )|(?P<margin>\+?[- \t]*))(?P<quote>["']?)"""
    r"(?P<name>\w[\w.-]*)(?P=quote) ?"
)
_INDENT = re.compile(r"[ \t]*")
_SIGN_AND_INDENT = re.compile(r"[+-]?[ \t]*")
_ENTRY = re.compile(r"""(?:- +)*(?P<key>(?:[\w./-]+|"[^"]*"|'[^']*'):(?:[ \t]+|\Z))?""")
_SCALAR = re.compile(
    r""""(?P<double>(?:[^"\\]|\\.)+)"|'(?P<single>(?:[^']|'')+)'"""
    r"""|(?P<plain>[^\s#]\S*(?:[ \t]+[^\s#]\S*)*)"""
)
# In Python source, what is below `api_key:` is more often a docstring's prose than YAML.
_NOT_PROSE = re.compile(r"(?=\D*\d)[^\s()\[\]]+")


def find_indented_secrets(text: str, *, python: bool = False) -> Iterator[Found]:
    """In order and without overlap. Nested keys stay, as they do in a config."""
    position = 0
    while colon := _OPEN_END.search(text, position):
        position = colon.end()
        line = text[max(colon.start() - _LONGEST_KEY_LINE, 0) : colon.start()].rpartition("\n")[2]
        key = _KEY.fullmatch(line)
        if key is None or not (level := suspicion(key["name"])):
            continue
        for start, end in _lines_below(text, position, 1 if key["hunk"] else len(key["margin"])):
            entry = _ENTRY.match(text, start, end)
            assert entry is not None
            # What is nested below `auth:` is judged by its own keys.
            if entry["key"] and level is not Suspicion.CERTAIN:
                break
            position = end
            scalar = _SCALAR.match(text, entry.end(), end)
            if scalar and _is_secret(scalar, level, python):
                kind = str(scalar.lastgroup)
                yield Found(*scalar.span(kind), quoted=kind != "plain")


def _is_secret(scalar: re.Match[str], level: Suspicion, python: bool) -> bool:
    value = scalar[str(scalar.lastgroup)]
    if scalar["plain"] and (is_literal(value) or not value.strip("[]{}(),\"'")):
        return False
    return holds_secret(level, value) and not (python and not _NOT_PROSE.fullmatch(value))


def _lines_below(text: str, position: int, column: int) -> Iterator[tuple[int, int]]:
    """Where each line that starts right of `column` has its content."""
    # No line of a patch has its key in the first column.
    margins = _SIGN_AND_INDENT if column else _INDENT
    while position < len(text):
        end = text.find("\n", position)
        end = len(text) if end < 0 else end
        line = text[position:end].rstrip()
        indent = _width(margins, line)
        if indent < len(line) and not line.startswith(("#", "\\ No newline"), indent):
            if indent <= column:
                return
            yield position + indent, position + len(line)
        position = end + 1


def _width(margins: re.Pattern[str], line: str) -> int:
    margin = margins.match(line)
    return margin.end() if margin else 0
