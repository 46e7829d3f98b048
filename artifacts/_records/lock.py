"""data/lock.json"""

from __future__ import annotations

from dataclasses import dataclass, field

from .fields import SectionRecord


@dataclass
class Lock(SectionRecord):
    section = "lock"

    attempt: str | None = None
    signature: str | None = None
    config_hash: str | None = None
    seed: int | None = None
    checksum_problems: list[str] = field(default_factory=list)
    project_root: str | None = None
    cwd: str | None = None
