"""data/model.json"""

from __future__ import annotations

from dataclasses import dataclass, field

from .fields import SectionRecord


@dataclass
class Module:
    path: str = ""
    depth: int = 0
    type: str = ""
    extra: str = ""
    # Both count values. The total counts a tied tensor once.
    parameters: int = 0
    total_parameters: int = 0
    training: bool = True
    # The first path of a module that has several.
    same_as: str | None = None


@dataclass
class Model:
    name: str = ""
    type: str = ""
    modules: list[Module] = field(default_factory=list)


@dataclass
class Models(SectionRecord):
    section = "model"

    models: list[Model] = field(default_factory=list)
