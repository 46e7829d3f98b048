"""The entries of manifest.json."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "skipped", "failed"]


@dataclass
class SectionStatus:
    status: Status = "ok"
    reason: str | None = None
    seconds: float | None = None
    # For a section that the report shows without a template of its own.
    heading: str | None = None


@dataclass
class FileEntry:
    size: int = 0
    tensor_data: bool = False
    omitted: bool = False


@dataclass
class Redaction:
    kind: str = ""
    count: int = 0
