"""Fingerprints of source files, which notice an edit where git cannot."""

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from .._host.fingerprints import Fingerprinter
from .._host.repository import SOURCE_SUFFIXES

_MAX_FILES = 2_000
_MAX_FOLDERS = 1_000
_LENGTH = 16


def fingerprints(root: Path, names: Iterable[str], *, with_secrets: bool = False) -> dict[str, str]:
    """By relative path. Files that are missing or outside the project are left out."""
    fingerprinter = Fingerprinter(with_secrets=with_secrets)
    inside = (name for name in sorted(names) if _is_inside(name))
    found = ((name, fingerprinter.of(Path(os.path.realpath(root / name)))) for name in inside)
    return {name: digest[:_LENGTH] for name, digest in found if digest}


def source_files_under(root: Path) -> list[str]:
    """For a project without git. A home folder is not a project, and is not searched."""
    if root in (Path(root.anchor), Path(os.path.expanduser("~"))):
        return []
    names: list[str] = []
    for folder, subfolders, files in islice(os.walk(root), _MAX_FOLDERS):
        is_bundle = "manifest.json" in files and "source" in subfolders
        if is_bundle or "pyvenv.cfg" in files or "conda-meta" in subfolders:
            subfolders.clear()
            continue
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n != "site-packages")
        sources = (Path(folder, n) for n in sorted(files) if n.endswith(SOURCE_SUFFIXES))
        names += (path.relative_to(root).as_posix() for path in sources)
    # Other names could not be written to a lock file and read back.
    return [name for name in names if name.isprintable()][:_MAX_FILES]


def _is_inside(name: str) -> bool:
    path = Path(name)
    return not path.anchor and ".." not in path.parts and "\0" not in name
