"""A line of code, as several sections give it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Site:
    file: str = ""
    line: int = 0
    function: str = field(default="", kw_only=True)
    code: str = ""
