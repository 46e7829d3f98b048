"""data/graphs.json"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .fields import SectionRecord

GraphKind = Literal["added", "modules", "ops", "fx", "export", "torchscript", "dynamo", "inductor"]


@dataclass
class Graph:
    """Has either its file or the reason why there is none."""

    name: str = ""
    kind: GraphKind = "added"
    file: str | None = None
    reason: str | None = None


@dataclass
class Graphs(SectionRecord):
    section = "graphs"

    graphs: list[Graph] = field(default_factory=list)
