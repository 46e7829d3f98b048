"""data/config.json"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .fields import SectionRecord


@dataclass
class Config(SectionRecord):
    section = "config"

    config: Any = None
    hash: str | None = None
    source: str | None = None
