"""The file that `artifacts run` starts: `python bootstrap.py SETTINGS (SCRIPT | -m MODULE) ...`.

It gives sys.path the shape that plain `python` would, and only then decides on our package's
name: a project with an `artifacts` module of its own keeps it.
"""

import os
import sys

# Not through importlib, which a module on the user's PYTHONPATH could stand in for.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec, spec_from_file_location
else:
    from _frozen_importlib import module_from_spec
    from _frozen_importlib_external import PathFinder, spec_from_file_location

_SPARE_NAME = "_torch_debug_artifacts"


def _script_directory(command: list[str]) -> str:
    if command[0] == "-m":
        return os.getcwd()
    return os.path.dirname(os.path.realpath(command[0]))


def _load_package(search_first: list[str]) -> str:
    folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    init = os.path.join(folder, "__init__.py")
    found = PathFinder.find_spec("artifacts", [*search_first, *sys.path])
    origin = None if found is None else found.origin
    origin = getattr(sys.modules.get("artifacts"), "__file__", origin)
    is_theirs = origin is not None and os.path.realpath(origin) != os.path.realpath(init)
    name = _SPARE_NAME if is_theirs else "artifacts"
    if name not in sys.modules:
        spec = spec_from_file_location(name, init, submodule_search_locations=[folder])
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return name


def load_module(name: str) -> object:
    """For a process that is watched from the middle of its run; see standby.py."""
    package = _load_package([])
    scope = __import__(f"{package}._own_imports.scope", fromlist=["own_imports"])
    with scope.own_imports():
        __import__(f"{package}.{name}")
    return sys.modules[f"{package}.{name}"]


def _main() -> None:
    settings, *command = sys.argv[1:]
    first_path = []
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        del sys.path[0]  # This folder.
        first_path = [_script_directory(command)]

    package = _load_package(first_path)
    scope = __import__(f"{package}._own_imports.scope", fromlist=["own_imports"])
    # It ends once the script's folder is on the path. What we have loaded under the name of a
    # module in there then leaves `sys.modules`, and the script gets its own.
    with scope.own_imports():
        launcher = __import__(f"{package}._launcher.launcher", fromlist=["prepare"])
        launch = launcher.prepare(settings, command, first_path)
    launch()


if __name__ == "__main__":
    _main()
