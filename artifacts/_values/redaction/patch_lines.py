"""Redacts one file's part of a patch, by redacting the file as it was and as it is."""

from collections.abc import Callable
from dataclasses import replace

from ..patches import NEW, OLD, FileChange, Hunk
from .keys import MARKER

_Redact = Callable[[str], str]


def redact_change(change: FileChange, whole: FileChange, file: _Redact, text: _Redact) -> str:
    """`whole` is the same change, with as much context as can be had."""
    if not all(change.lines(side).items() <= whole.lines(side).items() for side in (OLD, NEW)):
        whole = change  # The file was saved in between.
    old, new = (_redacted_lines(whole, side, file) for side in (OLD, NEW))
    has_secret = any(MARKER in line for lines in (old, new) for line in lines.values())
    hunks = []
    for hunk in change.hunks:
        lines = [
            _line(line, old.get(was), new.get(now), text) for line, was, now in hunk.numbered()
        ]
        # git cuts a heading short, and with it any secret.
        hunks.append(Hunk(hunk.old, hunk.new, "" if has_secret else text(hunk.heading), lines))
    # A blob's hash would confirm a guess at a secret.
    header = [line for line in change.header if not (has_secret and line.startswith("index "))]
    return replace(change, header=[*map(text, header)], hunks=hunks).text


def _redacted_lines(change: FileChange, side: str, redact: _Redact) -> dict[int, str]:
    numbers: list[int | None] = []
    lines = []
    for hunk in change.hunks:
        # A hunk's heading is the last line above it that starts in the first column.
        if hunk.heading:
            numbers.append(None)
            lines.append(hunk.heading.removeprefix(" "))
        shown = hunk.side(side)
        numbers += shown
        lines += shown.values()
    redacted = redact("\n".join(lines) + "\n").split("\n")
    if len(redacted) != len(lines) + 1:
        redacted = [redact(line).replace("\n", "") for line in lines]
    return {n: line for n, line in zip(numbers, redacted, strict=False) if n is not None}


def _line(line: str, old: str | None, new: str | None, redact: _Redact) -> str:
    versions = [version for version in (old, new) if version is not None]
    if not versions:
        return redact(line)
    # An unchanged line may be a secret in only one of the two.
    return line[:1] + max(versions, key=lambda version: version.count(MARKER))
