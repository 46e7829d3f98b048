"""Reads and writes the text that `git diff` prints. Any text comes back as it was."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

# The signs of the lines that only that side has.
OLD, NEW = "-", "+"
_FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d{1,9}(?:,\d{1,9})?) \+(\d{1,9}(?:,\d{1,9})?) @@(.*)", re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_ESCAPED = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


@dataclass(frozen=True)
class Hunk:
    # As "first line,count".
    old: str
    new: str
    heading: str
    lines: list[str]

    def numbered(self) -> Iterator[tuple[str, int, int]]:
        """Each line with its number on the old and the new side; 0 where it is not."""
        old, new = _first_line(self.old), _first_line(self.new)
        for line in self.lines:
            in_old, in_new = line[:1] in (" ", OLD), line[:1] in (" ", NEW)
            yield line, old * in_old, new * in_new
            old, new = old + in_old, new + in_new

    def side(self, side: str) -> dict[int, str]:
        numbered = ((old if side == OLD else new, line) for line, old, new in self.numbered())
        return {number: line[1:] for number, line in numbered if number}

    def without_context(self, is_unwanted: Callable[[str], bool]) -> list[Hunk]:
        """Split at the unwanted lines of context, if git could still apply the parts."""

        def is_gap(entry: tuple[str, int, int]) -> bool:
            return entry[0].startswith(" ") and is_unwanted(entry[0])

        runs = [(gap, list(run)) for gap, run in groupby(self.numbered(), is_gap)]
        parts = []
        for index, (_, run) in enumerate(runs):
            lines = [line for line, _, _ in run]
            if not any(line.startswith((OLD, NEW)) for line in lines):
                continue
            olds, news = ([entry[side] for entry in run if entry[side]] for side in (1, 2))
            # git takes a hunk with no context after it for the end of the file.
            if not (olds and news) or (index + 1 < len(runs) and not lines[-1].startswith(" ")):
                return [self]
            ranges = f"{olds[0]},{len(olds)}", f"{news[0]},{len(news)}"
            parts.append(Hunk(*ranges, self.heading, lines))
        return parts if len(runs) > 1 else [self]


@dataclass(frozen=True)
class FileChange:
    header: list[str]
    hunks: list[Hunk]
    ending: str = "\n"

    @property
    def path(self) -> str:
        names = self.header[0].removeprefix("diff --git ").rstrip("\r")
        second = names[len(names) // 2 + 1 :]
        if names[: len(names) // 2].replace("a/", "b/", 1) != second:  # It was renamed.
            second = names.rpartition(" ")[2]
        if second.startswith('"'):
            raw = _ESCAPE.sub(_unescaped, second[1:-1].encode(errors="replace"))
            second = raw.decode(errors="backslashreplace")
        return second.removeprefix("b/")

    @property
    def is_binary(self) -> bool:
        return any(line.startswith(("Binary files ", "GIT binary patch")) for line in self.header)

    @property
    def text(self) -> str:
        lines = list(self.header)
        for hunk in self.hunks:
            lines += [f"@@ -{hunk.old} +{hunk.new} @@{hunk.heading}", *hunk.lines]
        return "\n".join(lines) + self.ending

    def lines(self, side: str) -> dict[int, str]:
        """Those that are shown of one side, by number."""
        return {number: line for hunk in self.hunks for number, line in hunk.side(side).items()}

    def content(self, side: str) -> str:
        return "".join(f"{line}\n" for line in self.lines(side).values())

    def without_context(self, is_unwanted: Callable[[str], bool]) -> FileChange:
        return replace(self, hunks=[p for h in self.hunks for p in h.without_context(is_unwanted)])


def parse_patch(text: str) -> tuple[str, list[FileChange]]:
    """What stands before the first file, and the files."""
    preamble, *parts = _FILE_START.split(text)
    return preamble, list(map(_file_change, parts))


def _file_change(text: str) -> FileChange:
    header: list[str] = []
    hunks: list[Hunk] = []
    for line in text.removesuffix("\n").split("\n"):
        if start := _HUNK.fullmatch(line):
            hunks.append(Hunk(start[1], start[2], start[3], []))
        else:
            (hunks[-1].lines if hunks else header).append(line)
    return FileChange(header, hunks, "\n" if text.endswith("\n") else "")


def _first_line(lines: str) -> int:
    return max(int(lines.partition(",")[0]), 1)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8)]) if len(code) == 3 else _ESCAPED.get(code, code)
