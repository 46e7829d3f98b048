"""Keeps Python source parsing when parts of it are blanked."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from ..keys import MARKER
from ..spans import Found
from .parsing import Piece, parse, pieces, plain_copy

_AS_NAME = MARKER.strip("[]")
_IN_CODE = re.compile(rf"(?:(?<![\w.])\.?\d[\w.]{{0,80}})?{re.escape(MARKER)}(?:\.\d+)?")


class Pieces:
    """The strings and comments of a source."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._pieces = list(pieces(plain_copy(text)))
        self._starts = [piece.start for piece in self._pieces]

    def around(self, position: int) -> Piece | None:
        index = bisect_right(self._starts, position) - 1
        return self._pieces[index] if index >= 0 and position < self._pieces[index].end else None

    def confine(self, found: Found) -> Iterator[Found]:
        """What begins in a string ends in it, and leaves its escapes and fields whole."""
        if (piece := self.around(found.start)) is None:
            yield found
            return
        end = min(found.end, piece.end)
        opening = piece.start - len(piece.opener)
        if piece.opener != "#" and "f" in self._text[max(opening - 2, 0) : opening].lower():
            end = found.start + len(re.split("[{}]", self._text[found.start : end])[0])
        value = self._text[found.start : end]
        end -= (len(value) - len(value.rstrip("\\"))) % 2
        if end > found.start:
            yield found._replace(end=end)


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
