"""A bundle's command, made fit to run here: its folder, its paths and its secrets."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path, PurePosixPath, PureWindowsPath

from .._storage.layout import DEFAULT_DIRECTORY
from .._values.redaction.redactor import MARKER
from .._values.text import one_line, well_formed
from ..errors import ArtifactsError

# Not Hydra's `~key`, nor `HEAD~1`.
_HOME = re.compile(r"""(?<![\w~.])~(?=[/\\,:;'"\]\s]|\Z)""")
_INTERACTIVE = ("ipykernel", "ipykernel_launcher", "IPython", "colab_kernel_launcher")
_TRY_CWD = "go to the project's folder, or name it with --cwd"


@dataclass(frozen=True)
class Command:
    """What follows `python`. Secrets are still markers."""

    words: list[str]
    folder: Path
    recorded_folder: str | None

    def __str__(self) -> str:
        return one_line(shlex.join(["python", *self.words]))

    @property
    def has_moved(self) -> bool:
        recorded = self.recorded_folder
        return recorded is not None and os.path.realpath(recorded) != os.path.realpath(self.folder)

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


def prepare(
    words: list[str],
    *,
    recorded_folder: str | None,
    typed_with_tilde: list[str],
    bundle: Path,
    chosen_folder: str | None,
) -> Command:
    _refuse_what_cannot_run(words)
    words = [word if word in typed_with_tilde else _with_home(word) for word in words]
    recorded = recorded_folder and _as_on_disk(_with_home(recorded_folder), Path())
    if chosen_folder is None:
        folders = list(_likely_folders(bundle, recorded))
    elif os.path.isdir(chosen := os.path.expanduser(chosen_folder)):
        folders = [Path(os.path.abspath(chosen))]
    else:
        raise ArtifactsError(f"there is no folder {one_line(chosen_folder)}")
    finders: tuple[Callable[[list[str], Path], list[str] | None], ...] = (
        (_module_in_folder, _installed_module) if words[0] == "-m" else (_script, _moved_script)
    )
    for find in finders:
        for folder in folders:
            moved = [_rebased(word, recorded and well_formed(recorded), folder) for word in words]
            if found := find([_with_real_bytes(word, folder) for word in moved], folder):
                return Command(found, folder, recorded)
    what = f"module {words[1]}" if words[0] == "-m" else f"script {words[0]}"
    places = " or ".join(map(str, folders)) or "any folder"
    raise ArtifactsError(one_line(f"there is no {what} in {places}; {_TRY_CWD}"))


def _refuse_what_cannot_run(words: list[str]) -> None:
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


def _with_home(text: str) -> str:
    return _HOME.sub(lambda _: os.path.expanduser("~"), text)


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


def _rebased(word: str, recorded: str | None, folder: Path) -> str:
    """A path into the old project moves with the project, unless only the old one has it."""
    if not recorded or len(Path(recorded).parts) < 2:
        return word
    prefix, found, rest = word.partition(recorded)
    if not found or prefix[-1:] not in ("", "=") or rest[:1] not in ("", "/", "\\"):
        return word
    old, new = (_as_on_disk(f"{root}{rest}", folder) for root in (recorded, folder))
    if os.path.exists(old) and not os.path.exists(new):
        return word
    return f"{prefix}{folder}{rest}"


def _with_real_bytes(word: str, folder: Path) -> str:
    """For a path, or an option such as `--data=path`."""
    word = _as_on_disk(word, folder)
    name, equals, value = word.partition("=")
    return name + equals + _as_on_disk(value, folder)


def _as_on_disk(path: str, folder: Path) -> str:
    """A bundle has U+FFFD for each byte that is not UTF-8. The one name that fits tells which."""
    parts = path.split(os.sep)
    for index, part in enumerate(parts):
        if "\ufffd" in part:
            with suppress(OSError):
                names = os.listdir(folder / os.sep.join([*parts[:index], ""]))
                fitting = [name for name in names if well_formed(name) == part]
                if len(fitting) == 1:
                    parts[index] = fitting[0]
    return os.sep.join(parts)


def _script(words: list[str], folder: Path) -> list[str] | None:
    return words if os.path.exists(folder / words[0]) else None


def _moved_script(words: list[str], folder: Path) -> list[str] | None:
    """Another machine's path, of which only the end is the same here."""
    flavour = PureWindowsPath if "\\" in words[0] else PurePosixPath
    path = flavour(words[0])
    parts = path.parts[1:] if path.anchor else path.parts
    for skipped in range(len(parts) if path.anchor else 1):
        script = _as_on_disk(os.path.join("", *parts[skipped:]), folder)
        if os.path.isfile(folder / script):
            return [script, *words[1:]]
    return None


def _module_in_folder(words: list[str], folder: Path) -> list[str] | None:
    return words if PathFinder.find_spec(words[1].partition(".")[0], [str(folder)]) else None


def _installed_module(words: list[str], _folder: Path) -> list[str] | None:
    """Only the top package is looked for, which runs none of it."""
    try:
        return words if find_spec(words[1].partition(".")[0]) else None
    except ValueError:
        return None
