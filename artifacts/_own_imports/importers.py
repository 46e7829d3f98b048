"""Reads from the stack on whose behalf a module is imported."""

import os

from .search_path import is_library_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

_THIS_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(_THIS_FOLDER)) + os.sep
# Where Dynamo carries out an import statement of the code that it traces.
_TRACED_IMPORT = "IMPORT_NAME"
_BY_NAME = ("import_module", "_gcd_import")
_LOADING = ("<module>", "_call_with_frames_removed")


def works_for_us(frame: "FrameType") -> bool:
    """For a thread that is doing our work, which may include running the user's code again.

    The innermost frame that is the user's, ours or torch's decides. Torch counts as ours, since
    our tracers make it import what the run never would. Any other library acts for its caller.
    """
    for caller in _callers(frame):
        if _package_of(caller) == "torch":
            return caller.f_code.co_name != _TRACED_IMPORT
        if _is_ours(caller):
            return True
        if _is_users(caller.f_globals):
            return False
    return True


def is_in_our_thread(frame: "FrameType") -> bool:
    """Whether we started the thread."""
    outermost_first = list(_callers(frame))[::-1]
    for position, caller in enumerate(outermost_first):
        if _package_of(caller) != "threading":
            return position > 0 and _is_ours(caller)
    return False


def is_loading_a_module(frame: "FrameType") -> bool:
    """Whether the import comes from a module's top level, or from an extension's."""
    caller = next((each for each in _callers(frame) if each.f_code.co_name not in _BY_NAME), None)
    return caller is not None and caller.f_code.co_name in _LOADING


def _callers(frame: "FrameType | None") -> "Iterator[FrameType]":
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_THIS_FOLDER):
            yield frame
        frame = frame.f_back


def _package_of(frame: "FrameType") -> str:
    name = frame.f_globals.get("__name__")
    return name.partition(".")[0] if type(name) is str else ""


def _is_ours(frame: "FrameType") -> bool:
    file = frame.f_globals.get("__file__")
    return type(file) is str and file.startswith(_PACKAGE_FOLDER)


def _is_users(namespace: "dict[str, Any]") -> bool:
    file = namespace.get("__file__")
    if type(file) is str:
        return not is_library_file(file)
    # A notebook or `python -c`, and not code that a library has generated.
    return namespace.get("__name__") == "__main__"
