"""The run's settings and their hash."""

import os
from inspect import isroutine
from numbers import Number
from typing import Any

from .._containment import Unavailable
from .._values.canonical import config_hash, plain_settings
from .._values.config_files import is_config_path, read_config_file
from .._values.redaction import Redactor
from .._values.yaml_form import dump_yaml
from ..errors import ConfigError
from .scene import Captured, Redacted, Scene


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


def shareable_settings(config: Any, redactor: Redactor) -> Any:
    """What config.yaml holds. Hashes that we publish are taken of this, never of the original:
    given the other settings, a hash would let anybody test guesses at a secret.
    """
    settings = plain_settings(config)
    redactor.learn(settings)
    return redactor.data(settings)


def capture(scene: Scene) -> Captured:
    if scene.config is None:
        raise Unavailable("no config was given or found")
    try:
        settings = shareable_settings(scene.config, scene.redactor)
        data = {"config": settings, "hash": config_hash(settings), "source": _source(scene.config)}
    except ConfigError as error:
        raise Unavailable(str(error)) from None
    text = dump_yaml(settings)
    # Redaction of data passes over numbers, of which one may be a secret met elsewhere.
    is_clean = not any(secret in text for secret in scene.redactor.known)
    return Captured(data, {"config.yaml": Redacted(text) if is_clean else text})


def _source(config: Any) -> str:
    if isinstance(config, FileSettings):
        return config.path
    return os.fspath(config) if is_config_path(config) else type(config).__name__
