"""data/parameters.json"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from .fields import SectionRecord, sparse, sparse_factory
from .statistics import TensorStatistics

TensorKind = Literal["parameter", "buffer"]
Status = Literal[
    "trainable",
    "frozen",
    "buffer",
    "tied",
    "not-in-optimizer",
    "not-in-model",
    "no-gradient",
    "nan",
    "inf",
    "all-zero",
    "meta",
    "lazy",
    "gradient-nan",
    "gradient-inf",
]


@dataclass
class _Named:
    """A base class of its own, since that puts `name` before the statistics in the JSON."""

    name: str = ""


@dataclass
class Parameter(TensorStatistics, _Named):
    """A parameter or buffer, under one of its names."""

    grad: TensorStatistics | None = None
    kind: TensorKind = "parameter"
    persistent: bool = True
    status: list[Status] = field(default_factory=list)
    # The first name of the same memory.
    tied_to: str | None = None


@dataclass
class AddedStatus:
    name: str = ""
    status: str = ""


@dataclass
class ParameterGroup:
    settings: dict[str, Any] = field(default_factory=dict)
    parameters: list[str] = field(default_factory=list)
    # How many more it holds, which no model has.
    foreign: int = 0
    # How many of its tensors no step has written, and no model that trains has.
    abandoned: int = sparse(0)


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
    # Those in no optimizer that were nonetheless written at step after step.
    updated_otherwise: list[str] = sparse_factory(list)
