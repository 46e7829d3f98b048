"""data/steps.json"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .fields import SectionRecord


@dataclass
class StepInput:
    name: str = ""
    shape: list[Any] | None = None
    dtype: str = ""


@dataclass
class Step:
    step: int = 0
    loss: float | None = None
    grad_norm: float | None = None
    lr: float | None = None
    inputs: list[StepInput] = field(default_factory=list)


@dataclass
class BadStep:
    step: int = 0
    what: str = ""


@dataclass
class MemorySample:
    step: int | None = None
    rss: float | None = None


@dataclass
class Steps(SectionRecord):
    section = "steps"

    completed: int | None = None
    recent: list[Step] = field(default_factory=list)
    history: list[Step] = field(default_factory=list)
    first_bad: BadStep | None = None
    memory: list[MemorySample] = field(default_factory=list)
