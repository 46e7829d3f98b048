"""data/config.json"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass
class Config:
    config: Any = None
    hash: str | None = None
    source: str | None = None
