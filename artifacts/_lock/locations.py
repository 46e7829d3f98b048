"""Asks pip-api which package a requirement means that gives only a path or an address.

Importing pip-api starts pip, with the working directory and PYTHONPATH on its search path. So it
runs in a child.
"""

import json
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from .._containment import Unavailable
from .._host.child import Child
from .._host.fresh_python import python_command, python_variables
from .._host.scratch import ScratchFolder
from .._host.user_files import real_path

_PROGRAM = str(Path(__file__).with_name("locations_child.py"))
_SECONDS = 20.0
_MAX_BYTES = 2**22


def packages_at(lines: list[str]) -> dict[str, tuple[str, str]]:
    """The name and the versions for each line that tells them. Without pip, none does."""
    # Not `find_spec`: once its hook has been asked for pip, setuptools no longer imports.
    if not lines or PathFinder.find_spec("pip") is None:
        return {}
    with suppress(OSError, Unavailable), ScratchFolder("requirements") as folder:
        (folder / "lines.json").write_text(json.dumps(lines), encoding="ascii")
        command = python_command(_PROGRAM, str(folder), real_path("."))
        output = Child("pip-api", command, python_variables()).finish(_SECONDS, _MAX_BYTES)
        if output.error is None and not output.is_cut:
            answer = json.loads(output.content.splitlines()[-1])
            return {line: (name, versions) for line, name, versions in answer}
    return {}
