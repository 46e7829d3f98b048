"""Tells the user's own code from libraries, and finds the user's line in a stack."""

import os
import sys
import sysconfig
from functools import lru_cache
from types import FrameType
from typing import NamedTuple

from .._own_imports.search_path import LIBRARY_FOLDERS

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
# Asked now, since sysconfig imports a module the first time.
_SCRIPTS_FOLDER = sysconfig.get_path("scripts")
_LIBRARY_ROOTS = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), os.path.dirname(os.__file__))
)
_TYPED_BY_USER = ("<stdin", "<ipython-input", "<python-input", "<console", "<cell")
_WORKER_COMMANDS = ("from multiprocessing.", "exec(eval(sys.stdin.readline()))")


class Site(NamedTuple):
    file: str
    line: int
    function: str


def is_our_file(filename: str) -> bool:
    return filename.startswith(PACKAGE_DIRECTORY)


@lru_cache(maxsize=16384)
def is_user_file(filename: str) -> bool:
    if filename.startswith("<"):
        # Dataclasses and exec also compile as "<string>".
        typed = filename == "<string>" and _runs_users_command()
        return typed or filename.startswith(_TYPED_BY_USER)
    if is_our_file(filename) or filename.endswith((".pyx", ".pxi")):
        return False
    parts = filename.replace("\\", "/").split("/")
    if LIBRARY_FOLDERS.intersection(parts):
        return False
    if any(part.startswith("torchinductor_") for part in parts[:-1]):
        return False
    is_entry_point = os.path.dirname(filename) == _SCRIPTS_FOLDER
    return not is_entry_point and not filename.startswith(_LIBRARY_ROOTS)


def _runs_users_command() -> bool:
    """`python -c`, unless that is how multiprocessing or pytest-xdist started this worker."""
    command = " ".join(sys.orig_argv)
    return "-c" in sys.orig_argv and not any(start in command for start in _WORKER_COMMANDS)


def site_of(frame: FrameType) -> Site:
    return Site(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)


def user_site(frame: FrameType | None, stop: FrameType | None = None) -> Site | None:
    """The innermost line of the user's, looking outward from `frame` as far as `stop`."""
    while frame is not None and frame is not stop:
        if is_user_file(frame.f_code.co_filename):
            return site_of(frame)
        frame = frame.f_back
    return None
