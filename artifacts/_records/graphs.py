"""data/graphs.json"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Graph:
    name: str = ""
    kind: str = ""
    file: str | None = None
    reason: str | None = None


@dataclass
class Graphs:
    graphs: list[Graph] = field(default_factory=list)
