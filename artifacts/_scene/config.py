"""The run's settings and their hash."""

import os
from inspect import isroutine
from numbers import Number
from typing import Any

from .._records.config import Config
from .._values.config.abridging import abridged
from .._values.config.canonical import config_hash, plain_settings
from .._values.config.config_files import read_config_file
from .._values.redaction.redactor import Redactor
from ..errors import ConfigError
from .inspector import call_with_limit
from .scene import Scene

_READ_SECONDS = 3.0


class FileSettings(dict[Any, Any]):
    """Settings that remember the file that they came from."""

    path: str


def read_config(config: Any) -> Any:
    """Parse a path now, while the file is as the run saw it. Other objects pass through."""
    if config is None or isinstance(config, Number | bytes | bytearray) or isroutine(config):
        raise ConfigError(
            "a config must be a mapping, an object that holds settings or a file's path, "
            f"not {type(config).__name__}"
        )
    if not isinstance(config, str | os.PathLike):
        return config
    settings = read_config_file(os.fspath(config))
    if isinstance(settings, dict):
        settings = FileSettings(settings)
        settings.path = os.fspath(config)
    return settings


def shareable_settings(plain: Any, redactor: Redactor) -> Any:
    """Plain settings as config.yaml holds them. Hashes that we publish are taken of this, never
    of the original: given the other settings, a hash would let anybody test guesses at a secret.
    """
    return abridged(redactor.data(plain))


def settings_of(scene: Scene) -> Any:
    """The given config as plain data, read once. Its own code, such as a repr, may hang."""
    if scene.settings is None:
        try:
            scene.settings = call_with_limit(lambda: plain_settings(scene.config), _READ_SECONDS)
        except TimeoutError:
            scene.settings = plain_settings(scene.config, passive=True)
    return scene.settings


def hashed_settings(record: Config, scene: Scene) -> Any:
    """What the hash and the signature cover: what the same command gives each time, anywhere."""
    if not record.sources:
        return record.config
    root = scene.redactor.text(str(scene.project_root))
    parts = [
        _steady(settings, set(source.unhashed), "", root) for source, settings in record.by_source()
    ]
    parts = [part for part in parts if part] or parts[:1]
    return parts[0] if len(parts) == 1 else sorted(parts, key=config_hash)


def _steady(value: Any, unhashed: set[str], above: str, root: str) -> Any:
    if isinstance(value, dict):
        return {
            key: _steady(item, unhashed, f"{above}{key}.", root)
            for key, item in value.items()
            if f"{above}{key}" not in unhashed
        }
    if isinstance(value, list):
        return [_steady(item, set(), "", root) for item in value]
    if isinstance(value, str) and f"{value}{os.sep}".startswith(root + os.sep):
        return f".{value[len(root) :]}"
    return value
