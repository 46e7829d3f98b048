"""What a restore did, and what it leaves to the user. Every name in it is a stranger's text."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Outcome:
    folder: Path
    # Where the project's root lies, relative to the folder.
    project: str = "."
    # By kind, the bundle's files that are in place.
    restored: Counter[str] = field(default_factory=Counter)
    commit: str | None = None
    patched: list[str] = field(default_factory=list)
    not_restored: list[str] = field(default_factory=list)
    # Whether a source file of the run's, or a config that the export stored, is not there.
    is_incomplete: bool = False
    needed: list[str] = field(default_factory=list)
    hub: list[str] = field(default_factory=list)
    redacted: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    moved_paths: list[str] = field(default_factory=list)
    old_paths: list[str] = field(default_factory=list)
    not_installed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Lines for a shell.
    commands: list[str] = field(default_factory=list)
