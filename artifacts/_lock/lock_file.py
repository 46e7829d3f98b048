"""A lock's YAML form. Changes only add fields, and a reader ignores those it does not know."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._capture.fingerprints import LOCK_HEADER
from .._capture.installed import normalized
from .._containment import say
from .._values.text_files import TextFile, decode_text_file, read_text_file
from .._values.yaml_form import dump_yaml, load_yaml
from ..errors import ConfigError, LockError
from .signature import generate_attempt_id

FORMAT_VERSION = 1
_TEXT_FIELDS = (
    *("experiment_id", "created_at", "git_commit", "git_diff_sha"),
    *("python_version", "torch_version", "cuda_version", "cudnn_version"),
    *("config_checksum", "model_checksum", "dataset_checksum"),
)
# `dependencies` is written last, so a file that was cut short lacks it.
_REQUIRED_FIELDS = ("format_version", "experiment_id", "python_version", "dependencies")


def as_text(fields: Mapping[str, Any]) -> str:
    return LOCK_HEADER + dump_yaml({"format_version": FORMAT_VERSION, **fields})


def write(path: Path, fields: Mapping[str, Any]) -> Path:
    text = as_text(fields)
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


def _replace(path: Path, text: str) -> None:
    """Every rank of a run may save at once, and nobody should read half a lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{generate_attempt_id()}.partial")
    try:
        partial.write_bytes(text.encode())
        partial.replace(path)
    finally:
        with suppress(FileNotFoundError):
            partial.unlink()


def _fields(file: TextFile, found: Any) -> dict[str, Any]:
    for name in _REQUIRED_FIELDS:
        if not isinstance(found, dict) or found.get(name) is None:
            raise file.error(None, f"not a whole lock file: it has no {name}")

    def checked(name: str, kind: type, entries: tuple[type, ...] = ()) -> Any:
        value = found.get(name)
        if value is None:
            return kind() if entries else None
        is_right = isinstance(value, kind)
        if is_right and entries:
            items = value.values() if isinstance(value, dict) else value
            is_right = all(isinstance(item, entries) for item in items)
        if not is_right:
            raise _wrong(
                file, name, {str: "text", list: "a list of names"}.get(kind, "name: value lines")
            )
        return {str(k): v for k, v in value.items()} if isinstance(value, dict) else value

    def number(name: str) -> int | None:
        text = found.get(name)
        if text is not None and not (isinstance(text, str) and text.isdecimal() and len(text) < 30):
            raise _wrong(file, name, "a whole number")
        return None if text is None else int(text)

    if (version := number("format_version") or 0) > FORMAT_VERSION:
        say(f"artifacts: {file.name} has the newer format {version}; its additions are ignored")
    dependencies = checked("dependencies", dict, (str,))
    return {name: checked(name, str) for name in _TEXT_FIELDS} | {
        "gpus": checked("gpus", list, (str,)),
        "seed": number("seed"),
        "determinism": checked("determinism", dict, (object,)),
        "sources": checked("sources", dict, (str,)),
        "dependencies": {normalized(name): version for name, version in dependencies.items()},
    }


def _wrong(file: TextFile, name: str, expected: str) -> ConfigError:
    offset = f"\n{file.text}".find(f"\n{name}:")
    return file.error(file.line_at(offset) if offset >= 0 else None, f"{name} must be {expected}")
