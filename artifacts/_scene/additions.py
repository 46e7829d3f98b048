"""What the user gave a collector: one class for each `add_*` call, already checked.

They are compared by identity, since they may hold tensors.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call to a model."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


class Addition:
    __slots__ = ()


@dataclass(frozen=True, eq=False, slots=True)
class ModelAddition(Addition):
    name: str
    model: Any
    inputs: Inputs | None = None


@dataclass(frozen=True, eq=False, slots=True)
class OptimizerAddition(Addition):
    optimizer: Any


@dataclass(frozen=True, eq=False, slots=True)
class ConfigAddition(Addition):
    config: Any


@dataclass(frozen=True, eq=False, slots=True)
class DatasetAddition(Addition):
    dataset: Any


@dataclass(frozen=True, eq=False, slots=True)
class SourceAddition(Addition):
    """Has either its `text` or the `reason` why there is none."""

    name: str
    text: str | None = None
    reason: str | None = None


@dataclass(frozen=True, eq=False, slots=True)
class StatusAddition(Addition):
    name: str
    status: str


@dataclass(frozen=True, eq=False, slots=True)
class GraphAddition(Addition):
    name: str
    text: str


@dataclass(frozen=True, eq=False, slots=True)
class AttachmentAddition(Addition):
    name: str
    content: bytes | str | Path


@dataclass(frozen=True, eq=False, slots=True)
class MetricAddition(Addition):
    name: str
    value: float
    step: int | None = None
