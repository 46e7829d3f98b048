"""data/rng.json"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .fields import SectionRecord


@dataclass
class Rng(SectionRecord):
    section = "rng"

    # By generator, in the form that `artifacts.rng` saves and loads.
    state: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
