"""Gathers the sources of a config that was not given: what was made, loaded, or is a variable."""

from __future__ import annotations

import configparser
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from .._process.made_settings import Settings, plain
from .._records.config import SourceKind
from .._values.config.config_files import parse_toml, parse_yaml
from .._values.config.plain import to_plain
from .._values.config.text_files import TextFile
from ..errors import ConfigError
from .discovery.configs import TRAINER
from .read_files import ReadFile
from .scene import Scene

_MAX_FILES = 20
_PARSED_KINDS: tuple[SourceKind, ...] = ("arguments", "hydra")


def _parse_ini(file: TextFile) -> Any:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(file.text)
    return {name: dict(section) for name, section in parser.items() if section}


_PARSERS = {"json": lambda file: json.loads(file.text), "toml": parse_toml, "ini": _parse_ini}
_PARSERS |= dict.fromkeys(("yaml", "yml"), parse_yaml)


def sources_of(scene: Scene) -> list[Settings]:
    """With plain values. Raises ConfigError."""
    if scene.sources is None:
        made = scene.heard.settings if scene.heard else []
        kinds = {source.kind: source for source in [*filter(None, [scene.found_config]), *made]}
        sources = [kinds[kind] for kind in _PARSED_KINDS if kind in kinds]
        sources = [replace(source, values=plain(source.values)) for source in sources]
        loaded = {source.name: source.values for source in made if source.kind == "file"}
        sources += islice(_files(scene.read_files, loaded, scene.unparsed_configs), _MAX_FILES)
        sources = [source for source in sources if source.values]
        variables = [s for s in (scene.found_config, *made) if s and s.kind == "script"]
        if variables:
            # That of the first step stands in where its function has returned.
            variable = min(variables, key=lambda source: source.rank)
            variable = replace(variable, values=plain(variable.values))
            if _adds_to(sources, variable):
                typed = {} if has_parser(sources) else _typed(variable, scene.command_line)
                sources.append(replace(variable, changed=typed))
        scene.sources = sources
    return scene.sources


def has_parser(sources: list[Settings]) -> bool:
    return any(source.kind in _PARSED_KINDS for source in sources)


def _files(
    files: list[ReadFile], loaded: dict[str, Any], unparsed: list[str]
) -> Iterator[Settings]:
    for file in files:
        entry, parse = file.input, _PARSERS.get(file.name.lower().rpartition(".")[2])
        # Hydra's files are parts of what it has composed.
        if file.kind != "config" or not file.is_asked_for or entry.was_written or file.is_hydras:
            continue
        values = loaded.get(entry.path)
        if values is None and parse is not None and entry.content is not None:
            try:
                values = to_plain(parse(TextFile(file.name, file.text)))
            except (ConfigError, ValueError, RecursionError, configparser.Error):
                unparsed.append(file.name)
        if isinstance(values, dict):
            yield Settings(file.name, "file", values)


def _adds_to(sources: list[Settings], variable: Settings) -> bool:
    """False for what the script has only taken from, or built around, the other sources."""
    if not sources or not isinstance(variable.values, dict):
        return not sources
    if variable.is_last_resort or any(source.values == variable.values for source in sources):
        return False
    if variable.name == TRAINER and has_parser(sources):
        return False
    names = variable.values.keys()
    known = {name for source in sources for name, _ in _entries(source.values)}
    around = [source for source in sources if names >= source.values.keys()]
    # A file's values with overrides, which only the variable shows.
    if any(source.kind == "file" and _overrides(variable, source) for source in around):
        return True
    return not (around or names <= known)


def _overrides(variable: Settings, source: Settings) -> bool:
    held = defaultdict(list)
    for name, value in _entries(variable.values):
        held[name].append(value)
    leaves = (entry for entry in _entries(source.values) if type(entry[1]) is not dict)
    return any(value not in held[name] for name, value in leaves)


def _typed(variable: Settings, command: list[str]) -> dict[str, list[Any]]:
    """The settings that hold what a `key=value` of the command line says."""
    values = variable.values if isinstance(variable.values, dict) else {}
    pairs = (word.lstrip("-").partition("=") for word in command[1:])
    return {
        key: [values[key], None]
        for key, _, text in pairs
        if key in values and text and _spells(text, values[key])
    }


def _spells(text: str, value: Any) -> bool:
    try:
        return bool(float(text) == value)
    except ValueError:
        return text == str(value)


def _entries(settings: Any) -> Iterator[tuple[Any, Any]]:
    """Names and values at every depth."""
    for name, value in settings.items() if isinstance(settings, dict) else ():
        yield name, value
        yield from _entries(value)
