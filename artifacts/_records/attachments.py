"""data/attachments.json"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Attachment:
    name: str = ""
    stored: str | None = None
    reason: str | None = None


@dataclass
class Attachments:
    files: list[Attachment] = field(default_factory=list)
