"""Summaries of local variables and inputs."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class ValueSummary:
    """The summary of a local variable or an input."""

    name: str = ""
    type: str = ""
    text: str = ""
    nan: int = 0
    inf: int = 0
    items: list[ValueSummary] = field(default_factory=list)
