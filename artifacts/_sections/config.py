"""The `config` section: the run's settings and their hash."""

import json
import os
import time
from typing import Any

import psutil

from .._containment import Unavailable
from .._process.made_settings import Settings
from .._records.config import ChangedSetting, Config, ConfigSource
from .._scene.config import FileSettings, hashed_settings, settings_of, shareable_settings
from .._scene.config_sources import has_parser, sources_of
from .._scene.scene import Captured, Redacted, Scene
from .._values.config.canonical import config_hash
from .._values.config.config_files import is_config_path
from .._values.config.labels import unsteady_keys
from .._values.config.yaml_form import dump_yaml
from .._values.redaction.redactor import Redactor
from ..errors import ConfigError

_NOT_HEARD = "No collector was open when the run made its settings; these are a variable's."


def capture(scene: Scene) -> Captured:
    try:
        record = _found(scene) if scene.config is None else _given(scene)
        record.hash = config_hash(hashed_settings(record, scene))
    except ConfigError as error:
        raise Unavailable(str(error)) from None
    text = dump_yaml(record.config)
    # Redaction of data passes over numbers, of which one may be a secret met elsewhere.
    is_clean = not any(secret in text for secret in scene.redactor.known)
    return Captured(record, {"config.yaml": Redacted(text) if is_clean else text})


def _given(scene: Scene) -> Config:
    config = scene.config
    if isinstance(config, FileSettings):
        source = config.path
    else:
        source = os.fspath(config) if is_config_path(config) else type(config).__name__
    return Config(shareable_settings(settings_of(scene), scene.redactor), source=source)


def _found(scene: Scene) -> Config:
    sources = sources_of(scene)
    unparsed = ", ".join(scene.unparsed_configs)
    if not sources:
        why = f"; {unparsed} could not be parsed" if unparsed else ""
        raise Unavailable(f"no config was given or found{why}")
    record = Config({}, note=_NOT_HEARD if scene.heard is None else None)
    if unparsed:
        record.note = f"{unparsed} could not be parsed, and is left out."
    for source in sources:
        # Of a redacted name, the key in the data and the record's field must stay alike.
        name = scene.redactor.text(source.name)
        name += "'" * (name in record.config)
        record.config[name] = shareable_settings(source.values, scene.redactor)
        changed = [_changed(key, source, scene.redactor) for key in source.changed]
        unhashed = _unhashed(source, scene, is_derived=has_parser(sources))
        record.sources.append(ConfigSource(name, source.kind, changed, unhashed))
    record.source = ", ".join(record.config)
    if len(sources) == 1:
        (record.config,) = record.config.values()
    return record


def _changed(key: str, source: Settings, redactor: Redactor) -> ChangedSetting:
    value, default = (redactor.data({key: part}).popitem()[1] for part in source.changed[key])
    return ChangedSetting(key, value, _as_text(default))


def _as_text(default: Any) -> str | None:
    return default if default is None or isinstance(default, str) else json.dumps(default)


def _unhashed(source: Settings, scene: Scene, *, is_derived: bool) -> list[str]:
    if source.kind == "file" or not isinstance(source.values, dict):
        return []
    if source.kind == "script" and is_derived:
        # Whether it exists yet, and what it holds, depends on how far the run got.
        return list(map(str, source.values))
    during = (psutil.Process().create_time(), time.time())
    found = unsteady_keys(source.values, " ".join(scene.command_line), during)
    return sorted({*source.unsteady, *found})
