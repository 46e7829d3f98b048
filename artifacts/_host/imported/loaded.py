"""The modules that the run has loaded. Cheap to import, since a healthy run reports them too."""

import sys

from ..._own_imports.scope import first_loaded_for_us
from ..user_files import module_file


def loaded_modules() -> dict[str, str]:
    """The file of each outermost module: `torch`, and in a namespace package `google.protobuf`.

    Leaves out Python's own, those that we loaded, and the private ones that .pth files load.
    """
    ignored = first_loaded_for_us() | sys.stdlib_module_names
    modules = {name: module for name, module in sys.modules.copy().items() if type(name) is str}
    found: dict[str, str] = {}
    for name in sorted(modules):
        top = name.partition(".")[0]
        if top in found or top in ignored or top.startswith("_"):
            continue
        is_inside = any(name.startswith(f"{outer}.") for outer in found)
        if not is_inside and (file := module_file(modules[name])):
            found[name] = file
    return found
