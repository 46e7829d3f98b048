"""Markdown in which users' text stays text."""

import re
from collections.abc import Callable, Iterable
from typing import Literal

from ..._values.text import as_displayed
from .. import wording

# Turns the length that a piece may have at most into what it may have in this report.
Room = Callable[[int], int]
_Keep = Literal["start", "end"]

_CODE_SPAN = re.compile(r"`([^`]+)`")
# Words that GitHub would turn into a mention, a link, a cross-reference or an emoji. A backslash
# does not stop that, but a code span does.
_ACTIVE_WORD = re.compile(r"@|#\d|://|www\.|gh-\d|:[\w+-]+:|\$", re.IGNORECASE)
# Shapes like [3, 4] and names like input_ids mean nothing to Markdown, and stay easy to read.
_PUNCTUATION = re.compile(r"[\\*<>&|~#]|(?<=\])[(:]|(?<=\[)[\^!]|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_START = re.compile(r"^(\d*)([-+=.)\[])(?!(?<=\.)\d)")


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def fence(text: str, room: int, language: str = "text", *, keep: _Keep = "end") -> str:
    """A text that is too long loses its middle, and keeps most of the side that is named."""
    text = text.strip("\n")
    if keep == "start" and len(text) > room:
        text = f"{text[: room * 3 // 4]} […] {text[len(text) - room // 4 :]}"
    text = wording.visible(wording.clip_keeping_end(text, room) if keep == "end" else text)
    # Some parsers give up on very long fences, so very long runs of backticks are broken up.
    text = re.sub("`{20}(?=`)", r"\g<0> ", text)
    fence = "`" * max(3, _longest_ticks(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}" if text.strip() else ""


def code(text: str) -> str:
    text = re.sub("`{20}(?=`)", r"\g<0> ", " ".join(wording.visible(text).split()))
    ticks = "`" * (_longest_ticks(text) + 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}" if text else ""


def short_code(text: str, room: int) -> str:
    return code(wording.clip(without_colours(text), room))


def short_prose(text: str, room: int) -> str:
    return prose(wording.clip(without_colours(text), room))


def without_colours(text: str) -> str:
    """Unlike `as_displayed`, it loses nothing before a carriage return."""
    return "\r".join(map(as_displayed, text.split("\r")))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines if line)


def section(heading: str, blocks: Iterable[str]) -> list[str]:
    """Nothing, rather than an empty heading."""
    shown = list(filter(None, blocks))
    return [f"### {heading}", *shown] if shown else []


def folded(summary: str, block: str) -> str:
    """`summary` is HTML, and so never a user's text."""
    return f"<details>\n<summary>{summary}</summary>\n\n{block}\n\n</details>" if block else ""


def prose(text: str) -> str:
    """One line in which only `code spans` keep their meaning."""
    result = ""
    for index, part in enumerate(_CODE_SPAN.split(re.sub(r"\s+", " ", text).strip())):
        piece = code(part) if index % 2 else " ".join(map(_word, part.split(" ")))
        # Two code spans that touch would merge their backticks.
        result += " " + piece if result.endswith("`") and piece.startswith("`") else piece
    return _BLOCK_START.sub(r"\1\\\2", result.strip())


def _word(word: str) -> str:
    if _ACTIVE_WORD.search(word) or "`" in word:
        return code(word)
    return _PUNCTUATION.sub(r"\\\g<0>", wording.visible(word))
