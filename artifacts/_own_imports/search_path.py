"""Tells which entries of `sys.path` may provide a library, and which hold the user's files."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec, PathFinder
else:
    from _frozen_importlib_external import PathFinder

LIBRARY_FOLDERS = frozenset({"site-packages", "dist-packages"})
# We work on the run's own objects, so a checkout of one of these is the library, wherever it lies.
_SHARED_WITH_THE_RUN = ("torch", "torchgen", "functorch", "numpy")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_STANDARD_PARTS = ("lib-dynload", "DLLs", "python{}{}.zip".format(*sys.version_info))

# For each folder: when it was last changed, the names in it, and those that an installer put there.
_listings: dict[str, tuple[int, frozenset[str], frozenset[str]]] = {}
# Files and folders, outside the library folders, from which a library has been taken.
_stray_libraries: set[str] = set()


class SearchPath:
    """`sys.path` as it is now."""

    def __init__(self) -> None:
        folders = (_absolute(entry) for entry in list(sys.path) if isinstance(entry, str))
        self._entries = list(dict.fromkeys(filter(None, folders)))
        self.library_folders = list(filter(_is_library_folder, self._entries))
        self._others = [entry for entry in self._entries if entry not in self.library_folders]

    def find_library(self, name: str) -> "ModuleSpec | None":
        """The top-level module that `import` would find if the user's files were not there."""
        installed = [
            entry
            for entry in self._entries
            if entry in self.library_folders or _is_installed_in(entry, name)
        ]
        spec = PathFinder.find_spec(name, installed)
        if spec is None or spec.origin is None:
            likely = [entry for entry in self._others if self._may_be_library(entry, name)]
            spec = PathFinder.find_spec(name, likely) or spec
        if spec is not None and spec.origin and not is_library_file(spec.origin):
            _stray_libraries.add(_place_of(spec))
        return spec

    def contested(self, names: "set[str] | None" = None) -> set[str]:
        """Those of `names`, else of all libraries, that mean another module to the user's code."""
        if names is None:
            names = set(sys.stdlib_module_names).union(
                *(_listing(folder)[0] for folder in self.library_folders),
                *(_listing(entry)[1] for entry in self._others),
            )
            # What is loaded decides, even if its folder has left the path.
            loaded = {name: _file_of(sys.modules.get(name)) for name in names & set(sys.modules)}
        else:
            loaded = {}
        origins = {name: file for name, file in loaded.items() if not is_library_file(file)}
        for name in self._offered_elsewhere(names - loaded.keys()):
            spec = PathFinder.find_spec(name, self._entries)
            origins[name] = (spec and spec.origin) or ""
        return {name for name, origin in origins.items() if self._hides_library(name, origin)}

    def stray_libraries(self) -> dict[str, str]:
        """The entry of each library that lies outside the library folders."""
        found = {}
        for entry in self._others:
            for name in filter(str.isidentifier, _listing(entry)[0]):
                if _is_installed_in(entry, name) or self._may_be_library(entry, name):
                    spec = self.find_library(name)
                    if spec is not None and os.path.dirname(_place_of(spec)) == entry:
                        found[name] = entry
        return found

    def _may_be_library(self, entry: str, name: str) -> bool:
        """The last resort, for an editable install or a library that is merely on PYTHONPATH."""
        if name in sys.stdlib_module_names:
            return False
        if not LIBRARY_FOLDERS.isdisjoint(entry.split(os.sep)):
            return True
        return _is_package(entry, name) and (
            not _is_near_project(entry)
            or any(entry in _linked_from(folder) for folder in self.library_folders)
        )

    def _offered_elsewhere(self, names: set[str]) -> set[str]:
        offered: set[str] = set()
        for entry in self._others:
            if os.path.isdir(entry):
                offered |= names & _listing(entry)[0]
            else:  # Such as a zip.
                offered.update(name for name in names if PathFinder.find_spec(name, [entry]))
        return offered

    def _hides_library(self, name: str, origin: str) -> bool:
        if not origin or name in (
            *sys.builtin_module_names,
            "__main__",
            __name__.partition(".")[0],
        ):
            return False
        if name in _SHARED_WITH_THE_RUN and os.path.basename(origin).startswith("__init__."):
            return False
        library = self.find_library(name)
        return library is not None and library.origin not in (None, _absolute(origin))


def is_library_file(file: str) -> bool:
    if file.startswith(_STANDARD_LIBRARY + os.sep):
        return True
    parts = file.split(os.sep)
    if not LIBRARY_FOLDERS.isdisjoint(parts) or any(part in parts for part in _STANDARD_PARTS):
        return True
    return any(file == place or file.startswith(place + os.sep) for place in [*_stray_libraries])


def is_installed_aside(file: str) -> bool:
    """Whether an installer put it into a folder on the path, as `pip install --target` does."""
    file = _absolute(file)
    entries = [*sys.path, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    for folder in {_absolute(entry) for entry in entries if type(entry) is str}:
        if folder and file.startswith(folder + os.sep):
            name = file[len(folder) + 1 :].partition(os.sep)[0].partition(".")[0]
            if name and name in _listing(folder)[1]:
                return True
    return False


def _is_library_folder(entry: str) -> bool:
    name = os.path.basename(entry)
    return entry == _STANDARD_LIBRARY or name in LIBRARY_FOLDERS or name in _STANDARD_PARTS


def _is_installed_in(entry: str, name: str) -> bool:
    """As by `pip install --target`, which may have the project itself for its target."""
    if name in sys.stdlib_module_names:
        return False
    if name in _SHARED_WITH_THE_RUN and _is_package(entry, name):
        return True
    return entry.endswith(".egg") or name in _listing(entry)[1]


def _is_package(entry: str, name: str) -> bool:
    return name in _listing(entry)[0] and os.path.isfile(os.path.join(entry, name, "__init__.py"))


def _is_near_project(entry: str) -> bool:
    script = _file_of(sys.modules.get("__main__"))
    folders = {_absolute(""), _absolute(os.path.dirname(script))}
    if entry in folders:
        return True
    inside = os.path.join(entry, "")
    return any(
        folder.startswith(inside) or entry.startswith(folder + os.sep)
        for folder in folders - {"", os.path.expanduser("~")}
    )


def _listing(folder: str) -> tuple[frozenset[str], frozenset[str]]:
    """The top-level names that a folder may provide, and those of them that were installed."""
    try:
        changed = os.stat(folder).st_mtime_ns
        if folder not in _listings or _listings[folder][0] != changed:
            files = os.listdir(folder)
            records = [] if _is_library_folder(folder) else files
            installed = [
                line.partition("/")[0].partition(".")[0]
                for file in records
                if file.endswith(".dist-info")
                for line in _lines(os.path.join(folder, file, "RECORD"))
            ]
            names = frozenset(file.partition(".")[0] for file in files)
            _listings[folder] = (changed, names, frozenset(installed))
    except (OSError, ValueError):
        return frozenset(), frozenset()
    return _listings[folder][1:]


def _linked_from(folder: str) -> list[str]:
    """The entries that its .pth files add to the path."""
    try:
        links = [os.path.join(folder, file) for file in os.listdir(folder) if file.endswith(".pth")]
    except OSError:
        return []
    return [_absolute(os.path.join(folder, line)) for link in links for line in _lines(link)]


def _lines(file: str) -> list[str]:
    try:
        with open(file, encoding="utf-8", errors="replace") as text:
            return text.read().splitlines()
    except OSError:
        return []


def _place_of(spec: "ModuleSpec") -> str:
    """A module's file, or a package's folder. Empty for a namespace package."""
    origin = spec.origin or ""
    return origin if spec.submodule_search_locations is None else os.path.dirname(origin)


def _file_of(module: object) -> str:
    """Without waking a lazy module."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return file if type(file) is str else ""


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(path)
    except (OSError, ValueError):  # The working directory was deleted.
        return ""
