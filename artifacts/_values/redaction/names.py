"""Finds the suspicious names in a text, by one search for their stems."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .keys import MAX_KEY_LENGTH, STEMS, Suspicion, suspicion

LOOK_BACK = 200
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
# Two dots or three dashes are a leader, and no part of the name.
_STEM_TO_END_OF_NAME = re.compile(
    rf"(?:{'|'.join(STEMS)})(?:[^\W_]+|[_-](?![_-]{{2}})|\.(?!\.))*".encode()
)


class Name(NamedTuple):
    name: str
    level: Suspicion
    # The line up to the name.
    before: str
    end: int

    @property
    def start(self) -> int:
        return self.end - len(self.name)


def suspicious_names(text: str) -> Iterator[Name]:
    # One byte for each character, so that positions carry over.
    lowered = text.encode("ascii", errors="replace").lower()
    for stem in _STEM_TO_END_OF_NAME.finditer(lowered):
        end = stem.end()
        window = text[max(end - MAX_KEY_LENGTH - LOOK_BACK, 0) : end]
        before = window.rstrip(_NAME_CHARACTERS)
        name = window[len(before) :]
        # A name may follow an escaped newline or a terminal colour without a gap.
        if before.endswith("\\") and name.startswith(("n", "t", "r")):
            name = name[1:]
        elif "\x1b[" in before[-12:]:
            name = re.sub(r"^\d*m", "", name)
        if level := suspicion(name):
            yield Name(name, level, before.rpartition("\n")[2], end)


def login_calls(text: str) -> Iterator[Name]:
    """Calls and options that take a password without naming it."""
    for call in ("login(", "authenticate(", "FTP(", "FTP_TLS(", '"-u",', "'-u',"):
        for found in re.finditer(re.escape(call), text) if call in text else ():
            yield Name("login", Suspicion.CERTAIN, "", found.end() - 1)
