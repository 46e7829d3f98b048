"""data/replay.json"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Replay:
    verdict: str = "unavailable"
    reason: str | None = None
    scope: str | None = None
    note: str | None = None
