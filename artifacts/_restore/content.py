"""Undoes what storing did to a text file, and tells whether a redacted copy is of some file."""

import hashlib
import io
import json
import re
import tokenize
from contextlib import suppress
from itertools import chain

from .._values.config.text_files import decode_text_file
from .._values.redaction.keys import MARKER

_BARE_MARKER = MARKER.strip("[]")
# A secret, which JSON has in quotes even if it was a number; or the home folder.
_GAP = re.compile(
    rf"""("{re.escape(MARKER)}"|{re.escape(MARKER)}|{_BARE_MARKER}|~(?=[/\\"']|\Z))"""
)
_HOME = re.compile(r"~|(?:/|[A-Za-z]:[/\\]).+")
_MARKED = re.compile(rf"{re.escape(MARKER)}|\b{_BARE_MARKER}\b")
_WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")


def as_its_coding_line_says(source: bytes) -> bytes:
    """Source is stored as UTF-8, while Python goes on reading it as its first lines declare."""
    with suppress(SyntaxError, LookupError, UnicodeError):
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        if not encoding.startswith("utf-8"):
            return source.decode().encode(encoding)
    return source


def as_it_was_saved(copy: bytes, sha256: str | None) -> bytes:
    """UTF-16 and UTF-32 are stored as UTF-8. The original's hash tells which it was."""
    text = "\ufeff" + copy.decode("utf-8-sig", "replace")
    forms = chain([copy], map(text.encode, _WIDE)) if sha256 else ()
    return next((form for form in forms if hashlib.sha256(form).hexdigest() == sha256), copy)


def lines_of(content: bytes) -> list[str]:
    # So that no byte equals its own escape, which is how a patch has it.
    errors = "surrogateescape" if json.detect_encoding(content).startswith("utf-8") else "replace"
    return decode_text_file("", content, errors).text.removesuffix("\n").split("\n")


def is_copy_of(copy: bytes, original: bytes) -> bool:
    """Apart from redaction, line ends and a BOM."""
    ours, theirs = lines_of(copy), lines_of(original)
    return len(ours) == len(theirs) and all(map(is_redacted_from, ours, theirs))


def is_redacted_from(shown: str, line: str) -> bool:
    """Piece by piece: a pattern made of a stranger's line could take for ever."""
    if shown == line:
        return True
    first, *rest = _GAP.split(shown)
    if not rest or not line.startswith(first):
        return False
    position, pairs = len(first), list(zip(rest[::2], rest[1::2], strict=True))
    for number, (gap, piece) in enumerate(pairs, 1):
        is_last = number == len(pairs)
        start = len(line) - len(piece) if is_last else line.find(piece, position + 1)
        if start <= position or not line.startswith(piece, start):
            return False
        if gap == "~" and not _HOME.fullmatch(line, position, start):
            return False
        position = start + len(piece)
    return True


def redacted_lines(content: bytes) -> list[int]:
    if _BARE_MARKER.encode() not in content:
        return []
    return [number for number, line in enumerate(lines_of(content), 1) if _MARKED.search(line)]
