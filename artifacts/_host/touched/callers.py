"""Reads from the stack on whose behalf a call was made."""

import sys
from types import FrameType

from ..._own_imports import importers, scope
from ..forking import own_fork
from ..sites import Site, is_our_file, is_user_file, site_of
from ..stand_ins import passes_call_on

_IMPORT_SYSTEM = ("<frozen importlib", "<frozen zipimport")


class NotTheRuns(Exception):
    """The call is ours, the import system's, or that of a library which is being imported."""


def is_our_work() -> bool:
    return scope.is_open() or own_fork.is_this_process()


def module_of(frame: FrameType | None) -> str:
    name = None if frame is None else frame.f_globals.get("__name__")
    return name if type(name) is str else ""


def package_of(frame: FrameType | None) -> str:
    return module_of(frame).partition(".")[0]


def site_behind(caller: FrameType) -> Site | None:
    """The innermost line of the user's. Raises NotTheRuns."""
    # Beyond a library's frame, one of ours is only a wrapper of the recorder's.
    passed_library = False
    frame: FrameType | None = caller
    while frame is not None:
        file = frame.f_code.co_filename
        if is_user_file(file):
            return site_of(frame)
        if file.startswith(_IMPORT_SYSTEM):
            raise NotTheRuns
        if not passed_library and not passes_call_on(frame):
            if is_our_file(file):
                raise NotTheRuns
            passed_library = package_of(frame) not in sys.stdlib_module_names
        frame = frame.f_back
    if importers.is_in_our_thread(caller):
        raise NotTheRuns
    return None


def own_line(frame: FrameType | None) -> Site | None:
    """None unless this very frame is the user's."""
    return site_of(frame) if frame and is_user_file(frame.f_code.co_filename) else None
