"""A line of code, as several sections give it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    file: str = ""
    line: int = 0
    code: str = ""
