"""Finds the cells of a table's column that has a secret name for its heading."""

import re
from collections.abc import Iterable, Iterator

from .keys import ends_in_secret, suspicion
from .labels import BARS, FIELD_WORDS, is_secret_cell
from .names import LOOK_BACK, Name
from .spans import Found

_LONGEST_ROW = 4000
# For each way to part columns: a sign of it, and a cell.
_LAYOUTS = (
    (re.compile(f"[{BARS}]"), re.compile(f"[^{BARS}]+")),
    (re.compile("\t"), re.compile(r"(?:(?<=\t)|^)[^\t]*")),
    (re.compile(","), re.compile(r'(?:(?<=,)|^)(?:"[^"]*"|[^,]*)')),
    (re.compile(";"), re.compile(r'(?:(?<=;)|^)(?:"[^"]*"|[^;]*)')),
    (re.compile(r"\S  +\S"), re.compile(r"\S+(?: \S+)*")),
)
_HEADING = re.compile(r"\ufeff?(?:[A-Za-z][A-Za-z_-]{0,30}(?: [A-Za-z_-]{1,30}){0,3}|#|)")
_NO_HEADINGS = re.compile(r"[\d(){}=:]")
_RULE = re.compile(r"[-=+:|\s\u2500-\u257f]*")


def find_secret_columns(text: str, names: Iterable[Name]) -> Iterator[Found]:
    done = 0
    for name in names:
        if name.start < done or len(name.before) >= LOOK_BACK:
            continue
        start = name.start - len(name.before)
        done = _end_of_line(text, start)
        line = text[start:done].rstrip("\r")
        if _NO_HEADINGS.search(line):
            continue
        layout = next((layout for layout in _LAYOUTS if layout[0].search(line)), None)
        if layout is None or _follows_a_row(text, start, layout[0]):
            continue
        headings = [line[slice(*span)] for span in _cells(line, layout[1])]
        # A line that ends in a comma is a part of a list.
        if len(headings) < 2 or not headings[-1] or not all(map(_HEADING.fullmatch, headings)):
            continue
        # `password | word` is a setting with its value.
        if suspicion(headings[0]) and len(headings) == 2 and headings[1].lower() not in FIELD_WORDS:
            continue
        is_prose = ", " in line
        for start, cells in _rows(text, done + 1, layout[1], len(headings)):
            done = start
            # From the right: pandas has no heading for its index.
            for heading, (first, last) in zip(reversed(headings), reversed(cells), strict=False):
                value = text[start + first : start + last]
                is_sure = not is_prose and ends_in_secret(heading) and " " not in value
                if is_secret_cell(heading, suspicion(heading), value, is_sure=is_sure):
                    yield Found(start + first, start + last, quoted=False)


def _end_of_line(text: str, start: int) -> int:
    end = text.find("\n", start, start + _LONGEST_ROW)
    return min(len(text), start + _LONGEST_ROW) if end < 0 else end


def _follows_a_row(text: str, start: int, sign: re.Pattern[str]) -> bool:
    """Then the line is a row too, such as `password | secret` among other settings."""
    above = text[max(start - 600, 0) : max(start - 1, 0)].split("\n")[-2:]
    if len(above) == 2 and above[1].strip() and _RULE.fullmatch(above[1]):
        above.pop()
    return sign.pattern != "," and bool(sign.search(above[-1])) and not _RULE.fullmatch(above[-1])


def _cells(line: str, cell: re.Pattern[str]) -> list[tuple[int, int]]:
    spans = []
    for match in cell.finditer(line.rstrip(" \r")):
        content = match[0].strip(' "')
        start = match.start() + match[0].find(content)
        spans.append((start, start + len(content)))
    return spans


def _rows(
    text: str, start: int, cell: re.Pattern[str], width: int
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    while start < len(text):
        end = _end_of_line(text, start)
        line = text[start:end]
        if not (line.strip() and _RULE.fullmatch(line)):
            cells = _cells(line, cell)
            if len(cells) not in (width, width + 1):
                return
            yield start, cells
        start = end + 1
