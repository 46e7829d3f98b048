"""The numbered folders of an output directory."""

import os
import re
from contextlib import suppress
from itertools import count
from pathlib import Path

from . import journal
from .manifest import GITIGNORE, MANIFEST

# Longer numbers are dates or job ids of the user's own.
_NUMBERED = re.compile(r"(?:run-)?([0-9]{4,7})(\.zip)?")
_OUR_NAMES = re.compile(r"(run-)?[0-9]{4,7}((-[0-9]+)*\.zip)?|\.DS_Store")
_ORDERLY_TRIES = 32
_IGNORED_ZIPS = "/.gitignore\n/[0-9][0-9][0-9][0-9]*.zip\n/run-[0-9][0-9][0-9][0-9]*.zip\n"


def folder_name(number: int) -> str:
    return f"{number:04d}"


def claim_folder(directory: Path) -> Path:
    """Make the next numbered folder. `mkdir` is exclusive, so no two processes get the same."""
    directory.mkdir(parents=True, exist_ok=True)
    taken = (_NUMBERED.fullmatch(name) for name in os.listdir(directory))
    number = max((int(match[1]) for match in taken if match), default=0)
    for collisions in count():
        # A thousand ranks that each tried every number would make half a million calls.
        number += 1 + (os.urandom(1)[0] % collisions if collisions >= _ORDERLY_TRIES else 0)
        folder = directory / folder_name(number)
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def looks_like_bundle(folder: Path) -> bool:
    return os.path.lexists(folder / MANIFEST) or journal.was_only_claimed(folder)


def numbered_names(directory: Path) -> list[str]:
    """Oldest first. It looks into none, so some may be no bundles."""
    names = (name for name in os.listdir(directory) if name.isascii() and name.isdigit())
    return sorted((name for name in names if len(name) >= 4), key=int)


def numbered_bundles(directory: Path) -> list[Path]:
    """Oldest first."""
    return list(filter(looks_like_bundle, map(directory.joinpath, numbered_names(directory))))


def holds_other_names(directory: Path) -> bool:
    """Than those that an export or `artifacts zip` gives."""
    names = (name for name in os.listdir(directory) if not name.startswith("."))
    return not all(map(_OUR_NAMES.fullmatch, names))


def hide_zips_from_git(directory: Path) -> None:
    """Only in an output directory that holds nothing of the user's, such as a .gitignore."""
    with suppress(OSError):
        if all(map(_OUR_NAMES.fullmatch, os.listdir(directory))) and numbered_bundles(directory):
            with open(directory / GITIGNORE, "x", encoding="ascii") as file:
                file.write(_IGNORED_ZIPS)
