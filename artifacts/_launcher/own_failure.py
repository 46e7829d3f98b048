"""Tells a process's own failure from a launcher's "my child failed", which needs no bundle."""

from __future__ import annotations

import dis
import sys

from .._host.sites import is_installed, is_user_file
from .._host.tracebacks import entries
from .._host.user_files import main_script
from .._recorder import recorder
from .._torch.process_group import seat_in_process_group
from .._values import peek
from .asking import ask

# By package and class, with their subclasses.
_CHILD_ERRORS = (
    ("subprocess", "CalledProcessError"),
    ("concurrent", "BrokenProcessPool"),
    ("torch", "ChildFailedError"),
    ("torch", "ProcessException"),
    ("torch", "SignalException"),
)
# Code that learns how a child ended uses one of these names.
_ABOUT_A_STATUS = frozenset({"returncode", "exitcode", "system", "call", "wait", "poll"})


def passes_on_a_childs_failure(error: BaseException, address: str | None) -> bool:
    """And that child has a bundle. A rank always gets its own, to have its place in the run."""
    if seat_in_process_group() is not None or not _is_about_a_child(error):
        return False
    return bool(ask(address, "has_failed_child")[0])


def is_a_tools_remark(error: BaseException) -> bool:
    """For a process that is not the user's script, such as torchrun with a wrong option."""
    if has_trained() or seat_in_process_group() is not None or runs_users_script():
        return False
    return sys.argv[0] in ("-c", "-", "") or _is_about_a_child(error)


def has_trained() -> bool:
    active = recorder.active()
    return active is not None and any(active.counts)


def runs_users_script() -> bool:
    script = main_script()
    return script is not None and not is_installed(script)


def _is_about_a_child(error: BaseException) -> bool:
    if isinstance(error, SystemExit) and error.__context__ is not None:
        return _is_about_a_child(error.__context__)
    if isinstance(error, KeyboardInterrupt):
        return True
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return True
    if any(peek.inherits(error, *kind) for kind in _CHILD_ERRORS):
        return True
    cause = error.__cause__
    if cause is not None and any(peek.inherits(cause, *kind) for kind in _CHILD_ERRORS):
        return True
    return _is_raised_on_a_status(error)


def _is_raised_on_a_status(error: BaseException) -> bool:
    for last in entries(error)[-1:]:
        code = last.tb_frame.f_code
        is_meant = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        if is_user_file(code.co_filename) and (is_meant or isinstance(error, SystemExit)):
            return not _ABOUT_A_STATUS.isdisjoint(code.co_names)
    return False
