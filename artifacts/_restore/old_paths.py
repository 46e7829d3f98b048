"""Absolute paths in a file's text that lead to where the run's files used to lie."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .._rerun.layout import OldPath
from .._rerun.moving import Move

_BEFORE, _AFTER = rb"""(?<![^\s"'=:,(\[])""", rb"""(?![^\s"'/,)\]}])"""
# What can stand in any string of Python, YAML, JSON or TOML as it is.
_PLAIN_PATH = re.compile(r"(?:[A-Za-z]:)?[\w/.+@ -]+", re.ASCII)
_IN_HOME = re.compile(_BEFORE + b"~/")
_EXPANDED = re.compile(rb"expanduser|\A\s*#")
_MOST_FILES = 200


class OldPaths:
    """Of the project, and of the restored files that lay outside it."""

    def __init__(self, move: Move, restored: Iterable[OldPath]) -> None:
        root = move.layout.root
        outside = [path for path in restored if not path.is_relative_to(root)][:_MOST_FILES]
        self._new = {
            str(path).encode(errors="replace"): move.path(path).replace("\\", "/")
            for path in (root, move.layout.top, *outside)
            # "/app" or "/src" may as well be the end of another path, or part of a URL.
            if len(path.parts) > (2 if path.is_absolute() else 1)
        }
        names = b"|".join(map(re.escape, sorted(self._new, key=len, reverse=True))) or rb"(?!)"
        self._pattern = re.compile(b"%b(?:%b)%b" % (_BEFORE, names, _AFTER))

    @property
    def can_move(self) -> bool:
        return all(map(_PLAIN_PATH.fullmatch, self._new.values()))

    def lines_in(self, content: bytes) -> set[int]:
        return _lines_with(self._pattern, content)

    def moved(self, content: bytes) -> bytes:
        return self._pattern.sub(lambda old: self._new[old[0]].encode(), content)


def lines_with_home(content: bytes) -> set[int]:
    """Where redaction may have put a `~`, which `open` does not take for the home folder."""
    return _lines_with(_IN_HOME, content) - _lines_with(_EXPANDED, content)


def _lines_with(pattern: re.Pattern[bytes], content: bytes) -> set[int]:
    lines = content.splitlines() if pattern.search(content) else []
    return {number for number, line in enumerate(lines, 1) if pattern.search(line)}
