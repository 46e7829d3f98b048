"""Tells the user's own code from libraries, and finds the user's line in a stack."""

import os
import sys
import sysconfig
from functools import lru_cache
from types import FrameType
from typing import NamedTuple

from .._own_imports.search_path import LIBRARY_FOLDERS, is_installed_aside

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
# Asked now, since sysconfig imports a module the first time.
_SCRIPTS_FOLDER = sysconfig.get_path("scripts")
_LIBRARY_ROOTS = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), os.path.dirname(os.__file__))
)
_TYPED_BY_USER = ("<stdin", "<ipython-input", "<python-input", "<console", "<cell")
_WORKER_COMMANDS = ("from multiprocessing.", "exec(eval(sys.stdin.readline()))")
# A script that the user asked to run is theirs, wherever it lies.
_adopted: set[str] = set()
_adopts_main = False


class Site(NamedTuple):
    file: str
    line: int
    function: str


def is_our_file(filename: str) -> bool:
    return filename.startswith(PACKAGE_DIRECTORY)


def adopt_script(filename: str) -> None:
    if not (is_our_file(filename) or _is_standard(filename)):
        _adopted.add(filename)
        is_user_file.cache_clear()


def adopt_next_main() -> None:
    """For `-m`, whose file is known only once runpy has imported the packages above it."""
    global _adopts_main
    _adopts_main = True


def note_module_start(filename: str) -> None:
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    if _adopts_main and filename == main.get("__file__") and filename not in _adopted:
        adopt_script(filename)


def is_installed(filename: str) -> bool:
    parts = filename.replace("\\", "/").split("/")
    if LIBRARY_FOLDERS.intersection(parts) or os.path.dirname(filename) == _SCRIPTS_FOLDER:
        return True
    return not filename.startswith(_LIBRARY_ROOTS) and is_installed_aside(filename)


def _is_standard(filename: str) -> bool:
    return filename.startswith(_LIBRARY_ROOTS) and not is_installed(filename)


@lru_cache(maxsize=16384)
def is_user_file(filename: str) -> bool:
    if filename in _adopted:
        return True
    if filename.startswith("<"):
        # Dataclasses and exec also compile as "<string>".
        typed = filename == "<string>" and _runs_users_command()
        return typed or filename.startswith(_TYPED_BY_USER)
    if is_our_file(filename) or filename.endswith((".pyx", ".pxi")):
        return False
    if "/torchinductor_" in "/" + os.path.dirname(filename.replace("\\", "/")):
        return False
    return not is_installed(filename) and not filename.startswith(_LIBRARY_ROOTS)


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
