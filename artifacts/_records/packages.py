"""data/packages.json"""

from __future__ import annotations

from dataclasses import dataclass, field

from .fields import SectionRecord


@dataclass(frozen=True)
class Package:
    name: str = ""
    version: str = ""
    # A URL. For a VCS, as pip writes it: git+https://host/repo@commit.
    origin: str | None = None
    editable: bool = False


@dataclass
class Packages(SectionRecord):
    section = "packages"

    packages: list[Package] = field(default_factory=list)
