"""Opens `own_imports` for an import of ours that comes outside any such block.

That is the loading of each of our modules, and of a library that one of our functions asks for.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
    from types import FrameType, ModuleType
else:
    from _frozen_importlib import ModuleSpec
    from _frozen_importlib_external import PathFinder, SourceFileLoader

_PACKAGE = __name__.partition(".")[0] + "."
_THIS_FOLDER = __name__.rpartition(".")[0]
# If we are the first to import one of these, as `set_seed` may be, we do it for the run.
_THE_RUNS = ("torch", "numpy")


class _OurLoader(SourceFileLoader):
    def exec_module(self, module: "ModuleType") -> None:
        from .scope import own_imports

        with own_imports():
            super().exec_module(module)


class _Detour:
    """Imports the library anew, and hands it over under a name that no user's module has."""

    def __init__(self, name: str) -> None:
        self._name = name

    def create_module(self, _spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, stand_in: "ModuleType") -> None:
        from .scope import own_imports

        with own_imports():
            __import__(self._name)
            sys.modules[stand_in.__name__] = sys.modules[self._name]


class _Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name.startswith(_THIS_FOLDER) or name in _THE_RUNS:
            return None
        if name.startswith(_PACKAGE):
            spec = PathFinder.find_spec(name, path, target)
            if spec is None or type(spec.loader) is not SourceFileLoader:
                return None
            spec.loader = _OurLoader(name, spec.loader.path)
            return spec
        scope = sys.modules.get(f"{_THIS_FOLDER}.scope")
        if scope is not None and _is_our_statement(name, sys._getframe()) and not scope.is_open():
            return ModuleSpec(f"{_THIS_FOLDER}.{name}", _Detour(name))  # type: ignore[arg-type]
        return None


def _is_our_statement(name: str, frame: "FrameType | None") -> bool:
    """Also one that we set off by reading a lazy attribute, such as `numpy.random`."""
    is_import = False
    while frame is not None and (
        frame.f_code.co_name == "find_spec" or "<frozen importlib" in frame.f_code.co_filename
    ):
        is_import |= frame.f_code.co_name == "_find_and_load"
        frame = frame.f_back
    if frame is None or not is_import or name not in frame.f_code.co_names:
        return False
    if frame.f_code.co_name == "__getattr__":
        frame = frame.f_back or frame
    importer = frame.f_globals.get("__name__")
    return type(importer) is str and importer.startswith(_PACKAGE)


def guard_our_imports() -> None:
    sys.meta_path.insert(0, _Finder())
