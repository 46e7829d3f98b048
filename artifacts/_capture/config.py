"""The run's settings and their hash."""

import os
from inspect import isroutine
from numbers import Number
from typing import Any

from .._containment import Unavailable
from .._values.abridging import abridged
from .._values.canonical import config_hash, plain_settings
from .._values.config_files import is_config_path, read_config_file
from .._values.redaction import Redactor
from .._values.yaml_form import dump_yaml
from ..errors import ConfigError
from .inspector import call_with_limit
from .scene import Captured, Redacted, Scene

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
    """The scene's config as plain data, read once. Its own code, such as a repr, may hang."""
    if scene.settings is None:
        try:
            scene.settings = call_with_limit(lambda: plain_settings(scene.config), _READ_SECONDS)
        except TimeoutError:
            scene.settings = plain_settings(scene.config, passive=True)
    return scene.settings


def capture(scene: Scene) -> Captured:
    if scene.config is None:
        raise Unavailable("no config was given or found")
    try:
        settings = shareable_settings(settings_of(scene), scene.redactor)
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
