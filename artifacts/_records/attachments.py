"""data/attachments.json"""

from __future__ import annotations

from dataclasses import dataclass, field

from .fields import SectionRecord


@dataclass
class Attachment:
    name: str = ""
    stored: str | None = None
    reason: str | None = None


@dataclass
class Attachments(SectionRecord):
    section = "attachments"

    files: list[Attachment] = field(default_factory=list)
