"""The folder that is being built. Every write goes through here, and stays inside it."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from .._storage.containers import Folder
from .._storage.manifest import is_inside
from .._values.text import one_line
from ..errors import ArtifactsError

# As Windows and macOS read it too: with dots, spaces or a stream after it, or by its short name.
_GIT_FOLDER = re.compile(r"(?i)(\.git|git~\d+)[. ]*(:.*)?")
_IGNORED_BY_MACOS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_CONTROL = re.compile("[\x00-\x1f\x7f]")
# These are about one name. Any other error, such as a full disk, ends the restore.
_BAD_NAME = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ)


class BadPlace(Exception):
    """Says why a file cannot lie there."""


def check_place(place: str) -> None:
    parts = _IGNORED_BY_MACOS.sub("", place).split("/")
    if not is_inside(place) or _CONTROL.search(place) or (os.name == "nt" and ":" in place):
        raise BadPlace("its path is not a plain one inside the folder")
    # With a HEAD in it, any folder can pass for a repository, whose settings name programs.
    if any(map(_GIT_FOLDER.fullmatch, parts)) or parts[-1] == "HEAD":
        raise BadPlace("it would be one of git's own files")


class Destination:
    def __init__(self, path: Path) -> None:
        self.path = path

    def size(self, place: PurePosixPath) -> int | None:
        """None unless a plain file lies there, reached through no link."""
        return Folder(self.path).size(str(place)) if is_inside(str(place)) else None

    def read(self, place: PurePosixPath, limit: int) -> bytes | None:
        size = self.size(place)
        return None if size is None or size > limit else (self.path / place).read_bytes()

    def write(self, place: PurePosixPath, content: bytes) -> None:
        check_place(str(place))
        path = self.make_folder(place.parent) / place.name
        with _about_the_name():
            if path.is_symlink():
                path.unlink()
            path.write_bytes(content)

    def make_folder(self, place: PurePosixPath) -> Path:
        """A bundle names real paths, so a link in the way was a folder in the run's time."""
        if place.parts:
            check_place(str(place))
        path = self.path
        with _about_the_name():
            for part in place.parts:
                path /= part
                if path.is_symlink():
                    path.unlink()
                path.mkdir(exist_ok=True)
        return path

    def links_out(self) -> set[tuple[str, str]]:
        """The name and target of each link that leads out of the folder."""
        links = (name for name in Folder(self.path).names() if os.path.islink(self.path / name))
        return {
            (name, os.readlink(self.path / name))
            for name in links
            if not Path(os.path.realpath(self.path / name)).is_relative_to(self.path)
        }


@contextmanager
def _about_the_name() -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise BadPlace("this system cannot spell its name") from None
    except OSError as error:
        if error.errno not in (*_BAD_NAME, errno.EINVAL):
            raise
        raise BadPlace(f"its name cannot be used here: {error.strerror}") from None


@contextmanager
def building(name: str) -> Iterator[Destination]:
    """After any error, all is as it was: an empty folder, or none."""
    shown = one_line(name)
    if not name or "\0" in name:
        raise ArtifactsError("give the name of a new or empty folder")
    try:
        path = Path(os.path.realpath(os.path.expanduser(name)))
        if os.path.lexists(path) and not path.is_dir():
            raise ArtifactsError(f"{shown} is not a folder")
        if path.is_dir() and any(path.iterdir()):
            raise ArtifactsError(f"{shown} is not empty; give a new or empty folder")
        made = [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]
        try:
            path.mkdir(parents=True, exist_ok=True)
            yield Destination(path)
        except BaseException:
            _undo(path, made)
            raise
    except OSError as error:
        raise ArtifactsError(f"cannot write to {shown}: {error.strerror or error}") from None


def _undo(path: Path, made: list[Path]) -> None:
    with suppress(OSError):
        for entry in list(path.iterdir()):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()
    for folder in made:
        with suppress(OSError):
            folder.rmdir()
