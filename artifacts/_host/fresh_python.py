"""Starts a Python of our own, which finds this one's libraries and none of the user's files."""

import os
import sys

from .._own_imports.search_path import SearchPath

# A folder that holds both a library and the user's files is searched for that library alone.
_START = """
import sys
from _frozen_importlib_external import PathFinder
sys.path[:], strays = {folders!a}, {strays!a}
class Strays:
    def find_spec(self, name, path=None, target=None):
        return PathFinder.find_spec(name, [strays[name]]) if name in strays else None
sys.meta_path.insert(0, Strays())
del sys.argv[0]
with open(sys.argv[0], "rb") as file:
    code = compile(file.read(), sys.argv[0], "exec")
exec(code, dict(__name__="__main__"))
"""


def python_command(program: str, *arguments: str) -> list[str]:
    """`program` is the path of a file. Start it with `python_variables`."""
    path = SearchPath()
    start = _START.format(folders=path.library_folders, strays=path.stray_libraries())
    return [sys.executable, "-c", start, program, *arguments]


def python_variables() -> dict[str, str]:
    """Python reads PYTHONPATH before our first line, and so would the programs that we start."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
