"""data/start.json: how the run began, for `artifacts rerun` to begin the same way."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .fields import SectionRecord, sparse_factory


@dataclass
class Point:
    """The random generators at one point of a run, each under its key."""

    # Which outermost `with` block or `install()` it opens; None before the script's first line.
    block: int | None = None
    steps_before: int = 0
    state: dict[str, Any] = field(default_factory=dict)
    # For a device that started later.
    device_seeds: dict[str, Any] = field(default_factory=dict)


@dataclass
class Start(SectionRecord):
    section = "start"

    cwd: str | None = None
    hash_seed: str | None = None
    entropy: str | None = None
    # The first and the latest.
    points: list[Point] = field(default_factory=list)
    # The command's words whose `~` does not stand for the home folder.
    typed_with_tilde: list[str] = field(default_factory=list)
    # The folders on `sys.path` that are no library's, and those of editable installs.
    import_paths: list[str] = sparse_factory(list)
    # Files such as `.project-root`, which a run looks for and never opens. Named like source files.
    root_markers: list[str] = sparse_factory(list)

    @property
    def last_point(self) -> Point:
        return self.points[-1] if self.points else Point()
