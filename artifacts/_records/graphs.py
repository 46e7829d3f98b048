"""data/graphs.json"""

from __future__ import annotations

from dataclasses import dataclass, field

from .fields import SectionRecord


@dataclass
class Graph:
    name: str = ""
    kind: str = ""
    file: str | None = None
    reason: str | None = None


@dataclass
class Graphs(SectionRecord):
    section = "graphs"

    graphs: list[Graph] = field(default_factory=list)
