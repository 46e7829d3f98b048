"""Keeps Python source parsing when parts of it are blanked."""

import re
from bisect import bisect_right
from functools import cached_property

from ..keys import MARKER
from ..likeness import looks_made_up
from ..spans import Found
from .parsing import Piece, parse, pieces, plain_copy

_AS_NAME = MARKER.strip("[]")
_SYNTAX = re.compile(r"""["'()\[\]{}\n]""")
_F_PREFIX = re.compile(r"\b(?:r?f|fr)\Z", re.IGNORECASE)
_IN_CODE = re.compile(rf"(?:(?<![\w.])\.?\d[\w.]{{0,80}})?{re.escape(MARKER)}(?:\.\d+)?")


class Pieces:
    """The strings and comments of a source."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._pieces = list(pieces(plain_copy(text)))
        self._starts = [piece.start for piece in self._pieces]

    @cached_property
    def _is_sound(self) -> bool:
        """In a part of a file, what seems code may be the inside of a string."""
        return _parses(self._text)

    def around(self, position: int) -> Piece | None:
        index = bisect_right(self._starts, position) - 1
        return self._pieces[index] if index >= 0 and position < self._pieces[index].end else None

    def confined(self, found: Found) -> Found | None:
        """What begins in a string ends in it, and leaves its escapes and fields whole."""
        start, end = found.start, found.end
        if (piece := self.around(start)) is None:
            value = self._text[start:end]
            if not found.quoted and value.endswith((",", ":")):
                # The sign is the code's, and so is a name or a number before it.
                return found._replace(end=end - 1) if looks_made_up(value) else None
            is_code = (found.quoted and not value.isdigit()) or _SYNTAX.search(value)
            return None if is_code and self._is_sound else found
        end = min(end, piece.end)
        opening = piece.start - len(piece.opener)
        if piece.opener != "#" and _F_PREFIX.search(self._text[max(opening - 3, 0) : opening]):
            end = start + len(re.split("[{}]", self._text[start:end])[0])
        value = self._text[start:end].removesuffix("\r")
        end = start + len(value) - (len(value) - len(value.rstrip("\\"))) % 2
        return found._replace(end=end) if end > start else None


def parsing_again(original: str, redacted: str) -> str:
    """Where a marker stands in code and breaks it, as after `import`, a name takes its place."""
    strings = Pieces(redacted)
    is_in_code = any(not strings.around(found.start()) for found in _IN_CODE.finditer(redacted))
    may_be_in_field = "{" in redacted and ('f"' in redacted or "f'" in redacted)
    if not (is_in_code or may_be_in_field) or _parses(redacted) or not _parses(original):
        return redacted
    named = _IN_CODE.sub(lambda m: m[0] if strings.around(m.start()) else _AS_NAME, redacted)
    return next(filter(_parses, (named, named.replace(MARKER, _AS_NAME))), redacted)


def _parses(text: str) -> bool:
    return parse(plain_copy(text)) is not None
