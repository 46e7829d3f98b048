"""Tells a Python script, which runs under our launcher, from any other command."""

from __future__ import annotations

import os
import re
import shutil
import sys
import zipfile

from .._host.interpreter import split_command
from .._values.text import printable
from ..errors import ArtifactsError
from .command import Launch

_SCRIPT_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz")
_PROGRAM_SUFFIXES = (".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".bat", ".cmd", ".exe")
_PYTHON_LINE = re.compile(rb"#![^\n]*python")


def choose(words: list[str]) -> tuple[list[str], Launch]:
    """The command for the plan, and how to start it."""
    name = words[0]
    if _is_script(name):
        if not os.path.exists(name):
            raise ArtifactsError(printable(f"there is no script {name}"))
        if not os.access(name, os.R_OK):
            raise ArtifactsError(printable(f"the script {name} cannot be read"))
        return words, Launch()
    path = shutil.which(name)
    if path is None:
        if not os.path.isfile(name):
            raise ArtifactsError(printable(f"there is no script or command {name}"))
        if not os.access(name, os.X_OK):
            raise ArtifactsError(
                printable(f"{name} is not executable; put its interpreter, such as bash, first")
            )
        return [os.path.join(os.curdir, name), *words[1:]], Launch(is_program=True)
    if _is_this_python(path):
        flags, program = split_command(words)
        is_module = program[:1] == ["-m"] and len(program) > 1
        is_file = bool(program) and not program[0].startswith("-") and os.path.exists(program[0])
        # Without `site`, our launcher would not find its libraries.
        if (is_module or is_file) and "-S" not in flags:
            return program, Launch(flags=tuple(flags))
    return words, Launch(is_program=True)


def _is_script(name: str) -> bool:
    if name.endswith(_SCRIPT_SUFFIXES):
        return os.path.exists(name) or shutil.which(name) is None
    if os.path.isdir(name):
        # A folder of configs may be named after the program that reads them.
        return os.path.exists(os.path.join(name, "__main__.py")) or shutil.which(name) is None
    if not os.path.exists(name) or name.endswith(_PROGRAM_SUFFIXES):
        return False
    if not os.path.isfile(name) or not os.access(name, os.R_OK):  # A pipe, as from `<(...)`.
        return not os.access(name, os.X_OK)
    with open(name, "rb") as file:
        start = file.read(256)
    if start.startswith(b"#!"):
        return _PYTHON_LINE.match(start) is not None
    return b"\0" not in start or zipfile.is_zipfile(name)


def _is_this_python(path: str) -> bool:
    """Virtual environments share one binary, and differ by the folder of the link to it."""
    folders = (os.path.dirname(os.path.abspath(each)) for each in (path, sys.executable))
    return os.path.samefile(path, sys.executable) and os.path.samefile(*folders)
