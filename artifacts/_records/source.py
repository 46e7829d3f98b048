"""data/source.json"""

from __future__ import annotations

from dataclasses import dataclass, field

from .fields import SectionRecord, sparse_factory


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
    # Environment variables that these files or the configs name, if a number or a switch.
    variables: list[str] = sparse_factory(list)
