"""data/config.json"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from .fields import SectionRecord, sparse, sparse_factory

# What made the settings: a parser of the command line, Hydra, a file's loader, or the script.
SourceKind = Literal["arguments", "hydra", "file", "script"]


@dataclass
class ChangedSetting:
    """A setting that the command line gave another value than it has by itself."""

    key: str = ""
    value: Any = None
    # As text; None if it has none, or that is not known.
    default: str | None = None


@dataclass
class ConfigSource:
    name: str = ""
    kind: SourceKind = "script"
    changed: list[ChangedSetting] = sparse_factory(list)
    # Dotted keys that are shown but not hashed, since each run or rank has its own value.
    unhashed: list[str] = sparse_factory(list)


@dataclass
class Config(SectionRecord):
    section = "config"

    # With several sources, each one's settings under its name.
    config: Any = None
    hash: str | None = None
    source: str | None = None
    # Empty for a config that was given, and in older bundles.
    sources: list[ConfigSource] = sparse_factory(list)
    # Why some of the run's settings may be missing.
    note: str | None = sparse(None)

    def by_source(self) -> list[tuple[ConfigSource, Any]]:
        """Each source with its settings. A config that names no sources is its own."""
        if len(self.sources) <= 1:
            return [([*self.sources, ConfigSource(self.source or "")][0], self.config)]
        named = self.config if isinstance(self.config, dict) else {}
        return [(source, named.get(source.name)) for source in self.sources]

    @property
    def changed(self) -> list[ChangedSetting]:
        return [setting for source in self.sources for setting in source.changed]
