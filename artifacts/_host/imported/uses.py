"""Sorts the packages of a run by what it used them for."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..._containment import Unavailable
from ..._records.packages import ImportedPackage, Use
from ..installed import InstalledPackage
from ..source_text import read_source, remembered_source
from .statements import modules_named
from .suppliers import Suppliers

_MAX_SOURCE_CHARACTERS = 16 * 2**20


@dataclass
class Imports:
    # The file of each outermost module that the run loaded.
    loaded: dict[str, str]
    # Top-level modules that we loaded first, so that the run's own import left no trace.
    ours: set[str] = field(default_factory=set)
    # The user's files and those on the traceback, as a bundle names them.
    sources: list[str] = field(default_factory=list)
    failing_files: list[str] = field(default_factory=list)
    failing_modules: list[str] = field(default_factory=list)
    is_complete: bool = True


def find_uses(
    installed: list[InstalledPackage], imports: Imports, root: Path
) -> dict[str, ImportedPackage]:
    """By canonical name. None is a `dependency` yet, since that depends on what is installable."""
    suppliers = Suppliers(installed)
    loaded = {name: suppliers.of_loaded(name, file) for name, file in imports.loaded.items()}
    in_run = {package.key for packages in loaded.values() for package in packages}
    found: dict[str, ImportedPackage] = {}

    def add(package: InstalledPackage, module: str, use: Use) -> None:
        entry = found.setdefault(package.key, ImportedPackage(package.name, package.version, use))
        entry.modules = sorted({*entry.modules, module.partition(".")[0]})

    def supplying(module: str) -> list[InstalledPackage]:
        """What was loaded decides, and may be a file of the user's own."""
        top = module.partition(".")[0]
        return loaded[top] if top in loaded else suppliers.of_module(module)

    failing = (suppliers.module_of_file(os.path.join(root, name)) for name in imports.failing_files)
    for module in dict.fromkeys([*imports.failing_modules, *failing]):
        for package in supplying(module):
            add(package, module, "traceback")
    for module in dict.fromkeys(_named_in_sources(imports.sources, root)):
        is_assumed = module.partition(".")[0] in imports.ours or not imports.is_complete
        for package in supplying(module):
            add(package, module, "code" if is_assumed or package.key in in_run else "unused")
    for module, packages in loaded.items():
        for package in packages:
            add(package, module, "library")
    if "torch" in found and not imports.is_complete:
        # torch imports it without requiring it.
        for package in supplying("numpy"):
            add(package, "numpy", "library")
    return dict(sorted(found.items()))


def _named_in_sources(sources: list[str], root: Path) -> Iterator[str]:
    """Without Python's own modules, and those that are files of the project."""
    room = _MAX_SOURCE_CHARACTERS
    for name in sources:
        path = name if remembered_source(name) is not None else os.path.join(root, name)
        with suppress(Unavailable):
            text = read_source(path) if room > 0 else ""
            room -= len(text)
            for module in set(modules_named(text)):
                top = module.partition(".")[0]
                if top not in sys.stdlib_module_names and not _is_beside(top, path, root):
                    yield module


def _is_beside(top: str, script: str, root: Path) -> bool:
    """Only the root and a folder that is no package can be on the path."""
    folder = os.path.dirname(script)
    is_package = os.path.exists(os.path.join(folder, "__init__.py"))
    folders = {str(root)} if is_package else {str(root), folder}
    files = (f"{top}.py", f"{top}/__init__.py")
    return any(os.path.exists(os.path.join(one, file)) for one in folders for file in files)
