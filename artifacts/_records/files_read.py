"""data/files_read.json"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .fields import SectionRecord, sparse

# Only the first two are ever stored. `code` was read as text and then run, as by `exec`.
FileKind = Literal["config", "code", "data", "checkpoint", "credentials"]


@dataclass
class FileRead:
    # Relative to the project's root, like a source file's; absolute if it lies outside.
    path: str = ""
    size: int | None = None
    # None if there was no time, or if it would let a reader test guesses at a secret.
    sha256: str | None = None
    kind: FileKind = "data"
    # The name of its redacted copy in the bundle.
    copy: str | None = None
    # Why a config or code has no copy.
    reason: str | None = sparse(None)
    # The run itself made the file, so another run needs no copy beforehand.
    written: bool = sparse(False)


@dataclass
class FolderRead:
    """Stands for files below a folder that are too many to list."""

    path: str = ""
    # A file that was opened twice may count twice.
    reads: int = 0


@dataclass
class HubRepository:
    """A model or dataset from the Hugging Face Hub."""

    id: str = ""
    kind: str = "model"
    # The commit.
    revision: str = ""


@dataclass
class FilesRead(SectionRecord):
    section = "files_read"

    files: list[FileRead] = field(default_factory=list)
    folders: list[FolderRead] = field(default_factory=list)
    hub: list[HubRepository] = field(default_factory=list)
