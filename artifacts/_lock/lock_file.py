"""A lock's YAML form. Changes only add fields, and a reader ignores those it does not know."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from .._containment import say
from .._host.fingerprints import LOCK_HEADER
from .._storage.manifest import MANIFEST, PRODUCER
from .._storage.reader import BundleReader
from .._storage.replacing import replacing
from .._values.config.text_files import TextFile, decode_text_file, read_text_file
from .._values.config.yaml_form import dump_yaml, load_yaml
from .._values.redaction.redactor import MARKER, Redactor
from ..errors import BundleError, ConfigError, LockError

FORMAT_VERSION = 1
_TEXT_FIELDS = (
    *("experiment_id", "created_at", "git_commit", "git_diff_sha"),
    *("python_version", "torch_version", "cuda_version", "cudnn_version"),
    *("config_checksum", "model_checksum", "dataset_checksum"),
)
# `dependencies` is written last, so a file that was cut short lacks it.
_REQUIRED_FIELDS = ("format_version", "experiment_id", "python_version", "dependencies")
_Check = Callable[[Any], bool]


def as_text(fields: Mapping[str, Any], redactor: Redactor | None = None) -> str:
    # As `name: version`, a package such as azure-keyvault-secrets would be taken for a secret.
    pins = [f"{name}=={version}" for name, version in fields["dependencies"].items()]
    data = {"format_version": FORMAT_VERSION, **fields, "dependencies": pins}
    # Redacted as data, the marker gets quotes; put into the text later, it would read as a list.
    return LOCK_HEADER + dump_yaml(data if redactor is None else redactor.data(data))


def write(path: Path, fields: Mapping[str, Any]) -> Path:
    text = as_text(fields)
    if bundle := _bundle_around(path):
        raise LockError(f"cannot write {path}: it is inside the bundle {bundle}")
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, encoding="utf-8")  # A pipe or a device must not be replaced.
        else:
            _replace(Path(os.path.realpath(path)), text)
    except OSError as error:
        raise LockError(f"cannot write {path}: {error.strerror}") from None
    return path


def read(path: str, content: bytes | None = None) -> dict[str, Any]:
    """The fields of an ExperimentLock, from the file or from its `content`."""
    try:
        file = read_text_file(path) if content is None else decode_text_file(path, content)
        return _fields(file, load_yaml(file, numbers_as_text=True))
    except ConfigError as error:
        raise LockError(str(error)) from None


def _bundle_around(path: Path) -> Path | None:
    for folder in Path(os.path.realpath(path)).parents:
        if os.path.isfile(folder / MANIFEST):
            with suppress(BundleError):
                if BundleReader.open(folder).manifest["producer"]["name"] == PRODUCER:
                    return folder
    return None


def _replace(path: Path, text: str) -> None:
    """Every rank of a run may save at once, and nobody should read half a lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(text.encode())


def _fields(file: TextFile, found: Any) -> dict[str, Any]:
    for name in _REQUIRED_FIELDS:
        if not isinstance(found, dict) or found.get(name) is None:
            raise file.error(None, f"not a whole lock file: it has no {name}")
    for name, (description, is_right) in _SHAPES.items():
        if found.get(name) is not None and not is_right(found[name]):
            offset = f"\n{file.text}".find(f"\n{name}:")
            line = file.line_at(offset) if offset >= 0 else None
            raise file.error(line, f"{name} must be {description}")
    if (version := int(found["format_version"])) > FORMAT_VERSION:
        say(f"artifacts: {file.name} has the newer format {version}; its additions are ignored")
    fields = {name: found[name] for name in _SHAPES if found.get(name) is not None}
    del fields["format_version"]
    if "seed" in fields:
        fields["seed"] = int(fields["seed"])
    pins = (pin.partition("==") for pin in fields["dependencies"])
    fields["dependencies"] = {
        canonicalize_name(name.strip()): version.strip() for name, _, version in pins
    }
    return fields


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_number(value: Any) -> bool:
    return isinstance(value, str) and value.isdecimal() and len(value) < 30


def _is_pin(value: Any) -> bool:
    return isinstance(value, str) and ("==" in value or MARKER in value)


def _list_of(is_right: _Check) -> _Check:
    return lambda value: isinstance(value, list) and all(map(is_right, value))


def _mapping_to(is_right: _Check) -> _Check:
    return lambda value: (
        isinstance(value, dict) and all(_is_text(k) and is_right(v) for k, v in value.items())
    )


_SHAPES: dict[str, tuple[str, _Check]] = {
    **dict.fromkeys(_TEXT_FIELDS, ("text", _is_text)),
    **dict.fromkeys(("format_version", "seed"), ("a whole number", _is_number)),
    "gpus": ("a list of names", _list_of(_is_text)),
    "determinism": ("a mapping of settings", _mapping_to(lambda value: True)),
    "sources": ("a mapping from path to hash", _mapping_to(_is_text)),
    "dependencies": ("a list of name==version", _list_of(_is_pin)),
}
