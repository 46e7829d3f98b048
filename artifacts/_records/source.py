"""data/source.json"""

from __future__ import annotations

from dataclasses import dataclass, field

from .fields import SectionRecord


@dataclass
class SourceFile:
    path: str = ""
    stored: str | None = None
    reason: str | None = None
    changed_since_import: bool = False


@dataclass
class AddedSource:
    name: str = ""
    available: bool = True
    reason: str | None = None


@dataclass
class Source(SectionRecord):
    section = "source"

    files: list[SourceFile] = field(default_factory=list)
    added: list[AddedSource] = field(default_factory=list)
