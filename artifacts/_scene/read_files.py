"""Says what each file that the run read is: a config, code, a checkpoint, credentials or data."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePath
from typing import TYPE_CHECKING

from .._host.sites import is_installed
from .._host.touched.inputs import MAX_ALIKE_IN_A_FOLDER, TEXT_SUFFIXES, Input
from .._host.user_files import real_path, relative_name
from .._storage.data_changes import SETTINGS_WORDS
from .._values.config.text_files import decode_text_file
from .._values.redaction.credential_files import is_credential_file, is_key_store
from .._values.redaction.keys import words_of
from .settings_or_data import holds_settings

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
# Beyond the files that redaction knows, as `secrets/prod.yaml`, `keys.json` and `wandb_key.txt`.
_MAY_HOLD_CREDENTIALS = re.compile(
    r"(^|[/._-])(secrets?|credentials?|creds|passwords?)[/._-]|((^|/)(keys|tokens)|[_-](key|token))\.\w+$"
)


@dataclass
class ReadFile:
    input: Input
    # As the bundle shows it.
    name: str
    kind: FileKind
    # The script's own line opened it, or had it opened, or the command names it.
    is_asked_for: bool
    # The flag, `key` or `@` that names it in the command; empty for a bare argument.
    named_by: str | None

    @property
    def is_hydras(self) -> bool:
        return any(module.startswith("hydra.") for module in self.input.libraries)

    @property
    def text(self) -> str:
        return decode_text_file(self.name, self.input.bytes).text


def classify(inputs: list[Input], root: Path, command: list[str]) -> list[ReadFile]:
    """Leaves out what a library read for itself from outside the project."""
    named = _paths_in(command)
    alike = Counter(map(_folder_and_suffix, inputs))
    found = []
    for entry in inputs:
        name = name_of(entry.path, root)
        named_by = next((by for ending, by in named if entry.path.endswith(ending)), None)
        is_asked_for = named_by is not None or all(map(_reads_configs, entry.libraries))
        file = ReadFile(entry, name, "data", is_asked_for, named_by)
        is_one_of_many = alike[_folder_and_suffix(entry)] >= MAX_ALIKE_IN_A_FOLDER
        file.kind = _kind(file, root, is_one_of_many)
        is_the_runs = is_asked_for or not (is_housekeeping(name) or is_installed(entry.path))
        if is_the_runs or file.kind in ("credentials", "checkpoint"):
            found.append(file)
    return found


def _paths_in(command: list[str]) -> list[tuple[str, str]]:
    """How each word would end as an absolute path, and what stands before it."""
    found = []
    for before, word in pairwise(command):
        key, _, value = word.rpartition("=")
        by = "@" if word[:1] == "@" else key or (before if before[:1] == "-" else "")
        found.append((os.sep + os.path.normpath(value.lstrip("@")).lstrip("./" + os.sep), by))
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


def _kind(file: ReadFile, root: Path, is_one_of_many: bool) -> FileKind:
    entry, target = file.input, real_path(file.input.path)
    paths = [_near(name) for name in (file.name, name_of(target, root))]
    end = "/".join(paths[0].parts[-2:])
    if any(is_credential_file(name) or is_key_store(name) for name in (entry.path, target)):
        return "credentials"
    if entry.was_run:
        return "code"
    if _CHECKPOINT.search(end) or _CHECKPOINT_OR_DATA.search(end):
        return "checkpoint"
    if entry.is_sample or paths[0].suffix not in TEXT_SUFFIXES:
        return "data"
    if _MAY_HOLD_CREDENTIALS.search(end):
        return "credentials"
    if file.is_hydras or file.named_by == "@":
        return "config"
    is_flagged = not SETTINGS_WORDS.isdisjoint(words_of(file.named_by or ""))
    is_offered = is_flagged or any(map(_reads_configs, entry.libraries))
    if paths[0].suffix == ".py":
        return "code" if is_offered or SETTINGS_WORDS.intersection(words_of(end)) else "data"
    if is_one_of_many and not is_offered:
        return "data"
    return "config" if holds_settings(paths, file.text, is_offered=is_offered) else "data"


def _near(name: str) -> PurePath:
    """Far above a file outside the project, a folder's name says nothing of it."""
    path = PurePath(name.lower())
    return PurePath(*path.parts[1:][-3:]) if path.is_absolute() else path
