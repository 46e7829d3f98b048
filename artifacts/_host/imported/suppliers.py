"""Which installed package a module or a file belongs to."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..._records.libraries import module_in
from ..installed import InstalledPackage
from ..sites import LIBRARY_FOLDERS
from ..user_files import real_path


def folder_on_path(module: str, file: str) -> str:
    """The entry of `sys.path` in which the module was found."""
    depth = module.count(".") + os.path.basename(file).startswith("__init__.")
    folder = os.path.dirname(file)
    for _ in range(depth):
        folder = os.path.dirname(folder)
    return folder


class Suppliers:
    def __init__(self, packages: Iterable[InstalledPackage]) -> None:
        self._by_top: dict[str, list[InstalledPackage]] = defaultdict(list)
        for package in packages:
            for top in _top_level_names(package):
                self._by_top[top].append(package)

    def of_module(self, name: str) -> list[InstalledPackage]:
        """Several only if they install the same files, as OpenCV's builds do."""
        parts = name.split(".")
        found = self._by_top.get(parts[0], [])
        if not found or (len(found) == 1 and not _is_namespace(_home(found[0]) / parts[0])):
            return found
        depths = [_depth_supplied(package, parts) for package in found]
        return [one for one, depth in zip(found, depths, strict=True) if depth == max(1, *depths)]

    def of_loaded(self, name: str, file: str) -> list[InstalledPackage]:
        """Not a package that the module only shares its name with."""
        folder = Path(real_path(folder_on_path(name, file)))
        return [package for package in self.of_module(name) if _is_found_in(package, folder)]

    def module_of_file(self, file: str) -> str:
        """Empty for a file of no package. Those outside site-packages need their full path."""
        if name := module_in(file):
            return name
        parts = Path(file).with_suffix("").parts if Path(file).name else ()
        names = (".".join(parts[n:]) for n, part in enumerate(parts) if part in self._by_top)
        return next((n for n in names if self.of_loaded(n.removesuffix(".__init__"), file)), "")


def _top_level_names(package: InstalledPackage) -> set[str]:
    if listed := package.read("top_level.txt").split():
        return {name.partition("/")[0] for name in listed}
    if package.editable:
        # Its list of files has only the link to the checkout.
        folders = (_home(package), _home(package) / "src")
        tops = {file.parent.name for folder in folders for file in folder.glob("*/__init__.py")}
    else:
        paths = {line.partition("/")[0] for line in package.read("RECORD").split("\n")}
        tops = {path.partition(".")[0] for path in paths}
    return set(filter(str.isidentifier, tops)) or {package.key.replace("-", "_")}


def _home(package: InstalledPackage) -> Path:
    located = package.distribution.locate_file("") if package.distribution else ""
    return Path(real_path(package.origin_path if package.editable else str(located)))


def _is_found_in(package: InstalledPackage, folder: Path) -> bool:
    home = _home(package)
    if package.editable:
        return folder.is_relative_to(home) and folder.name not in LIBRARY_FOLDERS
    # Some installers link each package into site-packages.
    return folder == home or folder.name == home.name in LIBRARY_FOLDERS


def _is_namespace(folder: Path) -> bool:
    return os.path.isdir(folder) and not os.path.exists(folder / "__init__.py")


def _depth_supplied(package: InstalledPackage, parts: list[str]) -> int:
    """How many parts of a dotted name lead to a module of its own. Without a list of files, one."""
    files = package.read("RECORD")
    if package.editable or not files:
        return 1
    for depth in range(len(parts), 0, -1):
        path = "/".join(parts[:depth])
        if any(f"\n{path}{end}" in f"\n{files}" for end in (".", "/__init__.")):
            return depth
    return 0
