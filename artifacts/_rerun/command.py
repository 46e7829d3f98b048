"""A bundle's command, made fit to run here: its folder, its paths and its secrets."""

from __future__ import annotations

import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from .._own_imports.search_path import LIBRARY_FOLDERS
from .._records.start import Start
from .._storage.bundle_data import BundleData
from .._storage.layout import DEFAULT_DIRECTORY
from .._values.redaction.redactor import MARKER
from .._values.text import one_line
from ..errors import ArtifactsError, BundleError
from .layout import Layout, recorded_cwd
from .moving import Move, as_on_disk, with_home

_INTERACTIVE = ("ipykernel", "ipykernel_launcher", "IPython", "colab_kernel_launcher")
_TRY_CWD = "go to the project's folder, or name it with --cwd"


@dataclass(frozen=True)
class Command:
    """What follows `python`. Secrets are still markers."""

    words: list[str]
    folder: Path
    recorded_folder: str | None
    # For PYTHONPATH, since no editable install or variable here knows of a moved project.
    import_paths: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return one_line(shlex.join(["python", *self.words]))

    @property
    def has_moved(self) -> bool:
        recorded = self.recorded_folder
        try:
            return recorded is not None and not os.path.samefile(recorded, self.folder)
        except (OSError, ValueError):
            return True

    @property
    def secret_names(self) -> list[str]:
        """For each marker, the argument that it stands in."""
        names = []
        for position, word in enumerate(self.words):
            before = self.words[position - 1] if position else ""
            name = before if word == MARKER and before.startswith("-") else word
            name = f"argument {position}" if name == MARKER else name.removesuffix(f"={MARKER}")
            names += [one_line(name)] * word.count(MARKER)
        return names

    def with_secrets(self, secrets: list[str]) -> list[str]:
        values = iter(secrets)
        return [re.sub(re.escape(MARKER), lambda _: next(values), word) for word in self.words]


class NoProgram(ArtifactsError):
    """The script or module is not here. `tried` has the command for each folder."""

    def __init__(self, message: str, tried: list[Command]) -> None:
        super().__init__(message)
        self.tried = tried


def prepare(bundle: BundleData, chosen_folder: str | None) -> Command:
    words = recorded_words(bundle)
    layout, typed = Layout.of(bundle), (bundle.start or Start()).typed_with_tilde
    recorded = recorded_cwd(bundle)
    recorded = recorded and as_on_disk(with_home(recorded), Path())
    if chosen_folder is None:
        folders = list(_likely_folders(bundle.reader.path, recorded))
    elif os.path.isdir(chosen := os.path.expanduser(chosen_folder)):
        folders = [Path(os.path.abspath(chosen))]
    else:
        raise ArtifactsError(f"there is no folder {one_line(chosen_folder)}")
    commands = []
    for folder in folders:
        restored = Move(layout, folder)
        if restored.is_restored and os.path.isdir(below := restored.path(layout.cwd)):
            folder = Path(below)
        move = Move.to(folder, layout)
        moved = [word if word in typed else move.word(word) for word in words]
        command = Command([_with_real_bytes(word, folder) for word in moved], folder, recorded)
        if command.has_moved or move.is_restored:
            command = replace(command, import_paths=_import_paths(command, move))
        commands.append(command)
    finders = _MODULE_FINDERS if words[0] == "-m" else _SCRIPT_FINDERS
    for find in finders:
        for command in commands:
            if found := find(command):
                return replace(command, words=found)
    what = f"module {words[1]}" if words[0] == "-m" else f"script {with_home(words[0])}"
    places = " or ".join(str(command.folder) for command in commands) or "any folder"
    raise NoProgram(one_line(f"there is no {what} in {places}; {_TRY_CWD}"), commands)


def recorded_words(bundle: BundleData) -> list[str]:
    """Refuses what cannot run."""
    if bundle.environment is None:
        reason = bundle.why_missing("environment")
        raise BundleError(one_line(f"{bundle.reader.path} does not say what was run: {reason}"))
    words = bundle.environment.command
    if any("\0" in word for word in words) or words == ["-m"]:
        raise ArtifactsError("the bundle's command is damaged")
    is_module = words[:1] == ["-m"]
    if not words or words[0] in ("", "-", "-c") or (is_module and words[1] in _INTERACTIVE):
        raise ArtifactsError(
            "this bundle is not from a script or module, but from a prompt, a notebook or "
            "`python -c`; `artifacts replay` may still repeat its failed step"
        )
    if MARKER in words[is_module]:
        raise ArtifactsError("the name of the bundle's script was redacted")
    return words


def _likely_folders(bundle: Path, recorded: str | None) -> Iterator[Path]:
    """The project that holds the bundle, if one does; else here, before the place of the run."""
    bundle = Path(os.path.abspath(bundle))
    folders = []
    if bundle.parent.name == DEFAULT_DIRECTORY:
        folders.append(bundle.parent.parent)
    old = [Path(recorded)] if recorded and os.path.isabs(recorded) else []
    if bundle.is_dir():
        folders += [folder for folder in old if bundle.is_relative_to(folder)]
    with suppress(OSError):  # The working directory was deleted.
        folders.append(Path.cwd())
    return filter(os.path.isdir, dict.fromkeys([*folders, *old]))


def _import_paths(command: Command, move: Move) -> list[str]:
    """Without the folder that Python searches by itself."""
    words = command.words
    own = command.folder if words[0] == "-m" else (command.folder / words[0]).parent
    folders = list(move.layout.import_paths)
    if words[0] == "-m" and not _installed_module(command):
        # A bundle has the file of an installed module that was run, though not its whole package.
        folders += [move.layout.root / name for name in sorted(LIBRARY_FOLDERS)]
    paths = map(move.path, folders)
    return [path for path in paths if os.path.isdir(path) and path != os.path.normpath(own)]


def _with_real_bytes(word: str, folder: Path) -> str:
    """For a path, or an option such as `--data=path`."""
    word = as_on_disk(word, folder)
    name, equals, value = word.partition("=")
    return name + equals + as_on_disk(value, folder)


def _script(command: Command) -> list[str] | None:
    return command.words if os.path.exists(command.folder / command.words[0]) else None


def _moved_script(command: Command) -> list[str] | None:
    """Another machine's path, of which only the end is the same here."""
    name, *arguments = command.words
    path = _as_typed(name)
    parts = path.parts[1:] if path.anchor else path.parts
    for skipped in range(len(parts) if path.anchor else 1):
        script = as_on_disk(os.path.join("", *parts[skipped:]), command.folder)
        if os.path.isfile(command.folder / script):
            return [script, *arguments]
    return None


def _installed_script(command: Command) -> list[str] | None:
    """A program of the old environment, such as `pytest`, or a file of one of its packages."""
    name, *arguments = command.words
    parts = _as_typed(name).parts
    if parts[-2:-1] == ("bin",):
        scripts = [os.path.join(sysconfig.get_path("scripts"), parts[-1])]
    else:
        below = [parts[i + 1 :] for i, part in enumerate(parts) if part in LIBRARY_FOLDERS]
        scripts = [os.path.join(folder, *rest) for rest in below for folder in sys.path if folder]
    return next(([script, *arguments] for script in scripts if os.path.isfile(script)), None)


def _as_typed(name: str) -> PurePath:
    return PureWindowsPath(name) if "\\" in name else PurePosixPath(name)


def _module_in_folder(command: Command) -> list[str] | None:
    top = command.words[1].partition(".")[0]
    folders = [str(command.folder), *command.import_paths]
    return command.words if PathFinder.find_spec(top, folders) else None


def _installed_module(command: Command) -> list[str] | None:
    """Only the top package is looked for, which runs none of it."""
    try:
        return command.words if find_spec(command.words[1].partition(".")[0]) else None
    except ValueError:
        return None


_SCRIPT_FINDERS = (_script, _installed_script, _moved_script)
_MODULE_FINDERS = (_module_in_folder, _installed_module)
