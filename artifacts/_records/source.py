"""data/source.json"""

from __future__ import annotations

from dataclasses import dataclass, field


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
class Source:
    files: list[SourceFile] = field(default_factory=list)
    added: list[AddedSource] = field(default_factory=list)
