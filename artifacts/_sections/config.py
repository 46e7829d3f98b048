"""The `config` section: the run's settings and their hash."""

import os
from typing import Any

from .._containment import Unavailable
from .._records.config import Config
from .._scene.config import FileSettings, settings_of, shareable_settings
from .._scene.scene import Captured, Redacted, Scene
from .._values.config.canonical import config_hash
from .._values.config.config_files import is_config_path
from .._values.config.yaml_form import dump_yaml
from ..errors import ConfigError


def capture(scene: Scene) -> Captured:
    if scene.config is None:
        raise Unavailable("no config was given or found")
    try:
        settings = shareable_settings(settings_of(scene), scene.redactor)
        record = Config(settings, config_hash(settings), _source(scene.config))
    except ConfigError as error:
        raise Unavailable(str(error)) from None
    text = dump_yaml(settings)
    # Redaction of data passes over numbers, of which one may be a secret met elsewhere.
    is_clean = not any(secret in text for secret in scene.redactor.known)
    return Captured(record, {"config.yaml": Redacted(text) if is_clean else text})


def _source(config: Any) -> str:
    if isinstance(config, FileSettings):
        return config.path
    return os.fspath(config) if is_config_path(config) else type(config).__name__
