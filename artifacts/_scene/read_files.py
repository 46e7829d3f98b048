"""Says what each file that the run read is: a config, code, a checkpoint, credentials or data."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING

from .._host.sites import is_installed
from .._host.touched.inputs import MAX_ALIKE_IN_A_FOLDER, TEXT_SUFFIXES, Input
from .._host.user_files import real_path, relative_name
from .._storage.data_changes import is_settings_file
from .._values.config.text_files import decode_text_file
from .._values.redaction.credential_files import is_credential_file, is_key_store

if TYPE_CHECKING:
    from pathlib import Path

    from .._records.files_read import FileKind

HUB_FILE = re.compile(
    r"[/\\](?P<kind>model|dataset|space)s--(?P<id>[^/\\]+)[/\\]"
    r"(?:snapshots[/\\](?P<revision>[0-9a-f]{40})[/\\]|(?P<ref>refs)[/\\]|blobs[/\\]|\.no_exist)"
)
_CHECKPOINT = re.compile(r"\.(ckpt|distcp|gguf|onnx|pth|safetensors)(\.tar)?$")
_CHECKPOINT_OR_DATA = re.compile(r"(checkpoint|ckpt|model|weights|state).*\.(bin|pt|pkl|h5)$")
# Libraries that open a config for their caller, and not for ends of their own.
_CONFIG_READERS = (
    *("box", "configargparse", "draccus", "dynaconf", "jsonargparse", "mmcv", "mmengine"),
    *("omegaconf", "pydantic_settings", "ruamel", "toml", "transformers.hf_argparser", "yacs"),
)
# What libraries read for themselves: the system's files, caches and compiled kernels.
_HOUSEKEEPING = re.compile(
    r"^/(etc|usr|lib|lib64|run|var/(?!folders|tmp))|[/\\](\.|torchinductor_)"
)
_NUMBERED = re.compile(r"\d{4}|^\d+$")


@dataclass
class ReadFile:
    input: Input
    # As the bundle shows it.
    name: str
    kind: FileKind
    # The script's own line opened it, or had it opened, or the command names it.
    is_asked_for: bool
    is_named_in_command: bool

    @property
    def text(self) -> str:
        return decode_text_file(self.name, self.input.bytes).text


def classify(inputs: list[Input], root: Path, command: list[str]) -> list[ReadFile]:
    """Leaves out what a library read for itself from outside the project."""
    named = {word.rpartition("=")[2].lstrip("@").removeprefix("./") for word in command}
    endings = tuple(os.sep + os.path.normpath(word).lstrip("./" + os.sep) for word in named if word)
    alike = Counter(map(_folder_and_suffix, inputs))
    found = []
    for entry in inputs:
        name = name_of(entry.path, root)
        is_named = entry.path.endswith(endings)
        is_asked_for = is_named or all(map(_reads_configs, entry.libraries))
        file = ReadFile(entry, name, "data", is_asked_for, is_named)
        is_one_of_many = alike[_folder_and_suffix(entry)] >= MAX_ALIKE_IN_A_FOLDER
        file.kind = _kind(file, is_one_of_many)
        is_the_runs = is_asked_for or not (is_housekeeping(name) or is_installed(entry.path))
        if is_the_runs or file.kind in ("credentials", "checkpoint"):
            found.append(file)
    return found


def is_housekeeping(name: str) -> bool:
    return os.path.isabs(name) and _HOUSEKEEPING.search(name) is not None


def name_of(path: str, root: Path) -> str:
    """A link inside the project, as `data/` often is, counts as where it stands."""
    for folder in (str(root), real_path(str(root))):
        if PurePath(path).is_relative_to(folder):
            name = PurePath(path).relative_to(folder).as_posix()
            return name.encode("utf-8", "backslashreplace").decode()
    name = relative_name(path, root)
    return PurePath(path).as_posix() if os.path.isabs(name) and path.isprintable() else name


def _folder_and_suffix(entry: Input) -> tuple[str, str]:
    return os.path.dirname(entry.path), os.path.splitext(entry.path)[1].lower()


def _reads_configs(module: str) -> bool:
    return any(f"{module}.".startswith(f"{reader}.") for reader in _CONFIG_READERS)


def _kind(file: ReadFile, is_one_of_many: bool) -> FileKind:
    entry, path = file.input, PurePath(file.name.lower())
    if any(
        is_credential_file(name) or is_key_store(name)
        for name in (entry.path, real_path(entry.path))
    ):
        return "credentials"
    if entry.was_run:
        return "code"
    if _CHECKPOINT.search(path.name) or _CHECKPOINT_OR_DATA.search("/".join(path.parts[-2:])):
        return "checkpoint"
    if entry.is_sample or path.suffix not in TEXT_SUFFIXES:
        return "data"
    if path.suffix == ".py":
        return "code"
    is_sample = path.suffix in (".json", ".txt") and (is_one_of_many or _NUMBERED.search(path.stem))
    if is_sample and not file.is_named_in_command:
        return "data"
    # Far above a file, a folder's name says nothing of it.
    near = "/".join(path.parts[-2:]) if path.is_absolute() else path.as_posix()
    # Of JSON that is too large to have been read, nothing tells that it holds settings.
    is_known = entry.content is not None or path.suffix not in (".json", ".txt")
    is_config = is_known and is_settings_file(near, file.text)
    return "config" if is_config or _is_file_of_arguments(file) else "data"


def _is_file_of_arguments(file: ReadFile) -> bool:
    is_parsers = any(module.startswith("configargparse") for module in file.input.libraries)
    return file.is_named_in_command and (is_parsers or file.text.startswith("--"))
