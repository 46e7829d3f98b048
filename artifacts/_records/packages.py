"""data/packages.json"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .fields import SectionRecord, sparse, sparse_factory

# The first that holds: the error passed through it or is about it; the user's code imports it; a
# library does, without requiring it; another package here requires it, and so brings it along; or
# the user's code has an import of it that did not run.
Use = Literal["traceback", "code", "library", "dependency", "unused"]


@dataclass(frozen=True)
class Package:
    name: str = ""
    version: str = ""
    # A URL. For a VCS, as pip writes it: git+https://host/repo@commit.
    origin: str | None = None
    editable: bool = False


@dataclass
class ImportedPackage:
    name: str = ""
    version: str = ""
    use: Use = "code"
    # The top-level modules by which it was used.
    modules: list[str] = field(default_factory=list)
    # Its line in requirements-imported.txt, if it has one.
    requirement: str | None = None
    # Why it has none, or why that is not the version as installed.
    note: str | None = sparse(None)


@dataclass
class Packages(SectionRecord):
    section = "packages"

    packages: list[Package] = field(default_factory=list)
    # Empty in older bundles.
    imported: list[ImportedPackage] = sparse_factory(list)
    # False for a script that died, or an error in a worker: any import in the source then counts.
    imports_are_complete: bool = sparse(True)
