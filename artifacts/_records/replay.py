"""data/replay.json"""

from __future__ import annotations

from dataclasses import dataclass

from .fields import SectionRecord


@dataclass
class Replay(SectionRecord):
    section = "replay"

    verdict: str = "unavailable"
    reason: str | None = None
    scope: str | None = None
    note: str | None = None
