"""data/model.json"""

from __future__ import annotations

from dataclasses import dataclass, field

from .fields import SectionRecord


@dataclass
class Module:
    path: str = ""
    type: str = ""
    extra: str = ""
    total_parameters: int = 0


@dataclass
class Model:
    name: str = ""
    type: str = ""
    modules: list[Module] = field(default_factory=list)


@dataclass
class Models(SectionRecord):
    section = "model"

    models: list[Model] = field(default_factory=list)
