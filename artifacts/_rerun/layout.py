"""Where a run's files lay on its machine, and where each lies in a folder that stands for them.

Old paths are only ever text. They have forward slashes on any system, and may begin with `~`.
"""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from .._records.environment import Environment
from .._records.files_read import FileRead
from .._records.lock import Lock
from .._records.source import SourceFile
from .._records.start import Start
from .._storage.bundle_data import BundleData
from .._values.text import one_line
from ..errors import BundleError

OUTSIDE = "_outside"
# Holds what `artifacts restore` adds, and marks a folder as its work.
RESTORE_FOLDER = ".restore"
_ABSOLUTE = re.compile(r"/|(?:~|[A-Za-z]:)(?:/|\Z)")
_ANCHORS = {"/": (), "//": (), "~": ("home",)}
_UNKNOWN_FOLDER = "/unknown/project"
_STORED_OUTSIDE = f"source/{OUTSIDE}/"
# How far above the project a folder may lie, and still be thought part of it.
_NEAR_LEVELS = 2
# A checkout of one is stored without its compiled parts, and must not hide the installed one.
_COMPILED_LIBRARIES = (("torch", "__init__.py"), ("numpy", "__init__.py"))
_LONGEST_PATH, _DEEPEST_PATH = 4096, 200

OldPath = PurePosixPath


@dataclass(frozen=True)
class Layout:
    root: OldPath
    cwd: OldPath
    # The folder that the new one stands for: the root, unless the run reached above that.
    top: OldPath
    import_paths: tuple[OldPath, ...] = ()
    is_windows: bool = False

    @classmethod
    def of(cls, bundle: BundleData) -> Layout:
        environment = bundle.environment or Environment()
        is_windows = (environment.platform or "").startswith("Windows")
        lock = bundle.lock
        _refuse_impossible_paths(bundle)
        cwd_name = recorded_cwd(bundle) or (lock and lock.project_root) or _UNKNOWN_FOLDER
        cwd = _normal(cwd_name, is_windows)
        layout = cls(cwd, cwd, cwd, is_windows=is_windows)
        if lock and lock.project_root:
            root = _normal(lock.project_root, is_windows)
        else:
            root = _inferred_root(layout, environment.command, source_files(bundle))
        layout = replace(layout, root=root, top=root)
        layout = replace(layout, import_paths=_import_paths(layout, bundle))
        return replace(layout, top=_top(layout, bundle, environment.command))

    def file(self, name: str) -> OldPath:
        """For the `path` of a source file or of a file that was read."""
        return _joined(self.root, name, self.is_windows)

    def typed(self, name: str) -> OldPath:
        """For a path on the command line or in a variable."""
        return _joined(self.cwd, name, self.is_windows)

    def is_absolute(self, name: str) -> bool:
        return bool(_ABSOLUTE.match(name.replace("\\", "/") if self.is_windows else name))

    def place(self, path: OldPath) -> PurePosixPath:
        """Relative to the new folder. A hostile bundle can make it anything, so check it."""
        if path.is_relative_to(self.top):
            return path.relative_to(self.top)
        first, *rest = path.parts or ("/",)
        return PurePosixPath(OUTSIDE, *_ANCHORS.get(first, (first.removesuffix(":"),)), *rest)

    def named_in(self, words: list[str]) -> list[OldPath]:
        """The absolute paths among a command's words."""
        values = (value for word in words for value in (word, word.partition("=")[2]))
        return [self.typed(value) for value in values if self.is_absolute(value) and value != "/"]


def recorded_cwd(bundle: BundleData) -> str | None:
    records = (bundle.start, bundle.environment, bundle.lock)
    return next((record.cwd for record in records if record and record.cwd), None)


def source_files(bundle: BundleData) -> list[SourceFile]:
    return bundle.source.files if bundle.source else []


def files_read(bundle: BundleData) -> list[FileRead]:
    """Without those that the run made itself."""
    files = bundle.files_read.files if bundle.files_read else []
    return [file for file in files if not file.written]


def is_cell(file: SourceFile) -> bool:
    """Code from a notebook or a prompt, which never was a file."""
    if file.stored:
        return file.stored.startswith("source/_cells/") and not file.path.startswith("_cells/")
    return file.path.startswith("<")


def _refuse_impossible_paths(bundle: BundleData) -> None:
    """No system has them, and comparing paths takes time by the square of their depth."""
    names = [recorded_cwd(bundle), (bundle.lock or Lock()).project_root]
    names += [file.path for file in source_files(bundle)] + [f.path for f in files_read(bundle)]
    for name in filter(None, names):
        if len(name) > _LONGEST_PATH or name.count("/") + name.count("\\") > _DEEPEST_PATH:
            raise BundleError(f"the bundle has a path that is too long: {one_line(name[:80])}")


def _normal(name: str, is_windows: bool) -> OldPath:
    return OldPath(posixpath.normpath(name.replace("\\", "/") if is_windows else name))


def _joined(folder: OldPath, name: str, is_windows: bool) -> OldPath:
    name = name.replace("\\", "/") if is_windows else name
    return _normal(name if _ABSOLUTE.match(name) else f"{folder / name}", False)


def _inferred_root(layout: Layout, command: list[str], files: list[SourceFile]) -> OldPath:
    """For an export that ended before its lock: the script's path ends in a source file's."""
    if command[:1] == ["-m"] and command[1:]:
        module = command[1].replace(".", "/")
        scripts = [f"{module}.py", f"{module}/__main__.py"]
    else:
        scripts = command[:1]
    names = {file.path for file in files}
    for script in map(layout.typed, scripts):
        for folder in reversed(script.parents):
            if str(script.relative_to(folder)) in names:
                return folder
    return layout.cwd


def _import_paths(layout: Layout, bundle: BundleData) -> tuple[OldPath, ...]:
    """Only those in the project, or with source of the run's in them."""
    files = [file for file in source_files(bundle) if not is_cell(file)]
    recorded = (bundle.start or Start()).import_paths
    folders = list(map(layout.typed, recorded)) or _inferred_import_paths(layout, bundle, files)
    paths = {layout.file(file.path) for file in files}
    holders = {parent for path in paths for parent in path.parents}
    holders -= {path.parent.parent for path in paths if path.parts[-2:] in _COMPILED_LIBRARIES}
    wanted = (path for path in folders if path in holders or path.is_relative_to(layout.root))
    return tuple(dict.fromkeys(wanted))


def _inferred_import_paths(
    layout: Layout, bundle: BundleData, files: list[SourceFile]
) -> list[OldPath]:
    """For older bundles: PYTHONPATH, and the folders above outside and editable packages."""
    variable = str((bundle.environment or Environment()).variables.get("PYTHONPATH") or "")
    entries = variable.split(";" if layout.is_windows else ":") if variable else []
    folders = list(map(layout.typed, entries))
    packages = bundle.packages.packages if bundle.packages else []
    editable = {canonicalize_name(package.name) for package in packages if package.editable}
    for file in files:
        path, stored = layout.file(file.path), file.stored or ""
        if stored.startswith(_STORED_OUTSIDE) and layout.is_absolute(file.path):
            # It is stored by its path from its top-level package down.
            folders += path.parents[stored.count("/") - _STORED_OUTSIDE.count("/") :][:1]
        elif path.name == "__init__.py" and canonicalize_name(path.parent.name) in editable:
            folders.append(path.parent.parent)
    return folders


def _top(layout: Layout, bundle: BundleData, command: list[str]) -> OldPath:
    """What the run may have found by a relative path has to lie there again."""
    root, named = layout.root, layout.named_in(command)

    def outside(names: list[str], but_for: list[OldPath]) -> list[OldPath]:
        paths = map(layout.file, filter(layout.is_absolute, names))
        return [path for path in paths if not any(map(path.is_relative_to, but_for))]

    # A rerun finds the others through its arguments and PYTHONPATH, wherever they lie.
    sources = [file.path for file in source_files(bundle) if not is_cell(file)]
    reached = outside(sources, [*named, *layout.import_paths])
    reached += outside([file.path for file in files_read(bundle) if file.copy], named)
    reached += [path.parent for path in outside((bundle.start or Start()).root_markers, [])]
    reached += [layout.cwd, *(path for path in layout.import_paths if root.is_relative_to(path))]
    tops = [root, *([layout.cwd] if root.is_relative_to(layout.cwd) else [])]
    near = [folder for folder in root.parents[:_NEAR_LEVELS] if folder.name.removesuffix(":")]
    for path in reached:
        shared = next(filter(path.is_relative_to, [root, *near]), None)
        # A hidden folder, such as ~/.cache, is some library's.
        if shared and not any(part[0] == "." for part in path.relative_to(shared).parts[:1]):
            tops.append(shared)
    return min(tops, key=lambda folder: len(folder.parts))
