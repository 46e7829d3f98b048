"""Where a secret lies in a text, and how it is blanked."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .keys import MARKER

_LINE_EDGE = " \t\r\"',"
_MARGIN = re.compile(r"""\A(?:\+|-(?!----[A-Z]))?\s*(?:- )?["']*""")


class Found(NamedTuple):
    start: int
    end: int
    # A bare word may be a misread variable or prose; what is quoted, or as sure, is data.
    quoted: bool


def in_order(secrets: Iterable[Found]) -> Iterator[Found]:
    """Those that overlap become one."""
    last = None
    for found in sorted(secrets):
        if last and found.start < last.end:
            last = Found(last.start, max(last.end, found.end), last.quoted or found.quoted)
            continue
        if last:
            yield last
        last = found
    if last:
        yield last


def is_blank(value: str) -> bool:
    return MARKER in value and not value.replace(MARKER, "").strip(_LINE_EDGE + "\n+-")


def blank(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in spans:
        secret = text[start:end]
        if "\n" in secret:
            blanked = "\n".join(map(_blank_line, secret.split("\n")))
        elif secret.isdigit() and text.endswith(('":', '": '), 0, start):
            blanked = f'"{MARKER}"'  # So that JSON stays valid.
        else:
            blanked = MARKER
        pieces += [text[position:start], blanked]
        position = end
    return "".join([*pieces, text[position:]])


def _blank_line(line: str) -> str:
    """Indentation, quotes and a patch's sign stay, so that source and patches keep their form."""
    start = len(line) - len(_MARGIN.sub("", line))
    content = line[start:].rstrip(_LINE_EDGE)
    if content.endswith("\\"):
        content = content[:-1]  # The line goes on.
    return line[:start] + MARKER + line[start + len(content) :] if content else line
