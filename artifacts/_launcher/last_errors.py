"""Learns the error that ends a program whose top level is not ours to catch it at."""

from __future__ import annotations

import dis
import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, NoReturn

from .._export.exported_failures import is_failure
from .._host.stand_ins import StandIns
from .._host.tracebacks import drop_own_frame
from .standby import stack_of_caller

if TYPE_CHECKING:
    from .standby import Stack

_stand_ins = StandIns()
_last_exit: tuple[SystemExit, Stack] | None = None


def follow(on_uncaught: Callable[[BaseException], BaseException]) -> None:
    """`on_uncaught` shows the error in Python's place. It returns that, or an exit to take instead.

    Not `sys.excepthook`: rich and typer replace it, and torch.distributed holds back the
    traceback until the hooks before its own have returned.
    """

    def hear(_listener: object) -> None:
        # With a caller, it is native code that prints an error and goes on.
        if sys._getframe().f_back is not None or hasattr(sys, "ps1"):
            return
        error = sys.last_value
        if error is not None:
            _take_over(error, on_uncaught)

    # Each event is looked up as an attribute, so the others cost no call of Python code.
    listener = type("Listener", (), {"sys.excepthook": property(hear)})()
    hook = functools.partial(getattr, listener)
    hook.__cantrace__ = True  # type: ignore[attr-defined]
    sys.addaudithook(hook)
    _stand_ins.put(sys, "exit", _remembering)


def _take_over(
    error: BaseException, on_uncaught: Callable[[BaseException], BaseException]
) -> NoReturn:
    try:
        outcome = on_uncaught(error)
    except SystemExit as own_exit:
        outcome = own_exit
    if isinstance(outcome, SystemExit):
        _exit_now(outcome.code)
    raise RuntimeError  # By which an audit hook tells Python not to call `sys.excepthook`.


def _exit_now(code: object) -> None:
    """As Python does when its hook exits. Raised in an audit hook, SystemExit would be ignored."""
    import ctypes

    if code is not None and not isinstance(code, int):
        print(code, file=sys.stderr)
    ctypes.pythonapi.Py_Exit(code if isinstance(code, int) else int(code is not None))


def _remembering(original: Callable[..., NoReturn]) -> Callable[..., NoReturn]:
    @functools.wraps(original)
    def exit(*args: object, **kwargs: object) -> NoReturn:
        global _last_exit
        try:
            original(*args, **kwargs)
        except SystemExit as error:
            drop_own_frame(error)
            if threading.current_thread() is threading.main_thread():
                _last_exit = (error, stack_of_caller()) if is_failure(error) else None
            raise

    return exit


def final_exit() -> SystemExit | None:
    """At exit: the failing call of `sys.exit`, if nothing caught it."""
    return None if _last_exit is None else if_uncaught(*_last_exit)


def if_uncaught(error: SystemExit, stack: Stack) -> SystemExit | None:
    """With its whole traceback. A function that caught it has since ended by returning."""
    if not stack or any(_has_returned(frame) for frame, _, _ in stack):
        return None
    entry = None
    for frame, instruction, line in stack:
        entry = TracebackType(entry, frame, instruction, line)
    return error.with_traceback(entry)


def _has_returned(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")
