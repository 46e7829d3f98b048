"""The entries of manifest.json."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class SectionStatus:
    status: str = "ok"
    reason: str | None = None
    seconds: float | None = None


@dataclass
class FileEntry:
    size: int = 0
    tensor_data: bool = False
    omitted: bool = False


@dataclass
class Redaction:
    kind: str = ""
    count: int = 0
