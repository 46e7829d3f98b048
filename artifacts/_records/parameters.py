"""data/parameters.json"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .fields import SectionRecord


@dataclass
class Gradient:
    min: float | None = None
    max: float | None = None
    nan: int = 0
    inf: int = 0


@dataclass
class Parameter:
    name: str = ""
    shape: list[Any] | None = None
    dtype: str = ""
    device: str = ""
    status: list[str] = field(default_factory=list)
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    nan: int = 0
    inf: int = 0
    tied_to: str | None = None
    grad: Gradient | None = None


@dataclass
class AddedStatus:
    name: str = ""
    status: str = ""


@dataclass
class ParameterGroup:
    settings: dict[str, Any] = field(default_factory=dict)
    parameters: list[str] = field(default_factory=list)
    foreign: int = 0


@dataclass
class Optimizer:
    type: str = ""
    groups: list[ParameterGroup] = field(default_factory=list)


@dataclass
class Parameters(SectionRecord):
    section = "parameters"

    parameters: list[Parameter] = field(default_factory=list)
    added: list[AddedStatus] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
