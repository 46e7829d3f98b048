"""Finds secret literals in bits of Python among other text: a traceback, a comment, a hunk."""

import re
from collections.abc import Iterable, Iterator

from ..likeness import looks_made_up
from ..names import Name
from ..spans import Found
from .literals import is_telling, secret_literals
from .module import Module
from .parsing import parse, plain_copy
from .project import Project

_LONGEST = 2000
_LOOK_BACK = 200
# What a plain `name = "value"` or a line of JSON lacks.
_COMPUTES = re.compile(r"""[\w\]]\(|= ?\(| (?:or|if|in|\+) |\w, [\w.]+ = |["'] [=!]= | f["']""")
_WORD = re.compile(r"[A-Za-z0-9]{6,}")
# Signs of a patch, a comment, a prompt or a traceback's frame, and a line number.
_MARGIN = re.compile(r"(?:[^\w\"'(\[{@]|E(?=  ))*(?:\d+[^\w\"'(\[{@]+)?(?:el(?=if ))?")
_CALL_BEFORE = re.compile(r"[\w.]{1,80}\((?:\r?\n[+-]?)?[^()]*\Z")
_NAME_BEFORE = re.compile(r"""(?:[\w.]{1,80}\[)?["']?\Z""")
_TOKEN = re.compile(
    r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|#[^\n]*|\\\r?\n|[()\[\]{}\n`$?"']|[^\0-\x7f]"""
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_PATCH_SIGN = re.compile(r"(?<=\n)[+-](?=[ \t)\]}])")
# What may be missing around a statement, an argument or an entry.
_FRAMES = (("", ""), ("", " pass"), ("_(", ")"), ("{", "}"), ("", "\ndef _(): pass"))


def find_in_fragments(text: str, names: Iterable[Name]) -> Iterator[Found]:
    if '"' not in text and "'" not in text:
        return
    done = doubted = 0
    for name in names:
        if name.start < (done if is_telling(name) else max(done, doubted)):
            continue
        earliest = max(name.start - _LOOK_BACK, done)
        line_start = max(text.rfind("\n", earliest, name.start) + 1, earliest)
        line_end = text.find("\n", name.end, name.end + _LONGEST)
        line_end = name.end + _LONGEST if line_end < 0 else line_end
        if not is_telling(name):
            doubted = line_end
            if not any(map(looks_made_up, _WORD.findall(text, line_start, line_end))):
                continue
        done = line_end
        is_continued = text[max(line_start - 3, 0) : line_start].rstrip().endswith("(")
        if not (is_continued or _COMPUTES.search(text, line_start, line_end)):
            continue
        starts = [
            match.start() if pattern is not _MARGIN else match.end()
            for pattern, match in (
                (_CALL_BEFORE, is_continued and _CALL_BEFORE.search(text, earliest, name.start)),
                (_MARGIN, _MARGIN.match(text, line_start, name.start)),
                (_CALL_BEFORE, _CALL_BEFORE.search(text, line_start, name.start)),
                (_NAME_BEFORE, _NAME_BEFORE.search(text, line_start, name.start)),
            )
            if match
        ]
        for start in dict.fromkeys(starts):
            code, closers = _statement_at(text, start)
            if start + len(code) >= name.end and (found := _secrets_of(code, closers)) is not None:
                yield from (Found(start + a, start + b, quoted) for a, b, quoted in found)
                done = start + len(code)
                break


def _statement_at(text: str, start: int) -> tuple[str, str]:
    """As far as it can be Python, and the brackets that are then still open."""
    window = text[start : start + _LONGEST]
    opened: list[str] = []
    end = len(window)
    # Where the first line ends, and what is open there.
    first_line = None
    for token in _TOKEN.finditer(window):
        sign = token[0]
        if sign in _CLOSERS:
            opened.append(_CLOSERS[sign])
        elif opened and sign == opened[-1]:
            opened.pop()
        elif sign == "\n" and opened:
            first_line = first_line or (token.start(), opened.copy())
        elif len(sign) == 1 or (sign[0] == "#" and not opened):
            end = token.start()
            break
    if opened and first_line:
        end, opened = first_line
    return _PATCH_SIGN.sub(" ", window[:end]).rstrip(), "".join(reversed(opened))


def _secrets_of(code: str, closers: str) -> list[Found] | None:
    """None if it is not Python."""
    if '"' not in code and "'" not in code:
        return None
    for before, after in _FRAMES:
        text = f"{before}{code}{closers and chr(10)}{closers}{after}"
        plain = plain_copy(text)
        if tree := parse(plain):
            literals = secret_literals(Project({}), Module(text, plain, tree))
            spans = (span for literal in literals for span in literal.spans)
            return [Found(a - len(before), b - len(before), quoted) for a, b, quoted in spans]
    return None
