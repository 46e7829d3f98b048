"""Notes the children of the user's code that exit non-zero. No audit event tells a result."""

import functools
import io
import operator
import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from ..sites import Site
from ..stand_ins import StandIns
from ..tracebacks import drop_own_frame
from . import record
from .callers import is_our_work, module_of, own_line
from .paths import as_text
from .record import FailedChild, Latest

_MAX_COMMAND = 4000
# Private, and not on Windows. It only stores the status, so no traceback passes through it.
_ON_EXIT = "_handle_exitstatus"

# By the id of their Popen.
_running: Latest[tuple[str, Site]] = Latest(256)
_stand_ins = StandIns()


def watch() -> None:
    _stand_ins.put(os, "system", _System)
    _stand_ins.put(subprocess.Popen, _ON_EXIT, _noting_exit)


def stop_watching() -> None:
    _running.by_key.clear()
    _stand_ins.remove()


def on_popen(caller: FrameType, _executable: object, words: Any, *_rest: object) -> None:
    variables = caller.f_locals
    key = id(variables["self"])
    _running.by_key.pop(key, None)
    frame = caller.f_back
    # Past the wrappers of `_execute_child`, of which ours is one.
    while frame and module_of(frame) != "subprocess":
        frame = frame.f_back
    # What `subprocess` itself calls is a tracing library's wrapper.
    while frame and "subprocess" in (module_of(frame), module_of(frame.f_back)):
        frame = frame.f_back
    if frame and module_of(frame) == "os":  # `os.popen`
        frame = frame.f_back
    if site := own_line(frame):
        # Python has put the shell and its `-c` in front.
        command = as_text(words[2]) if variables["shell"] else _joined(words)
        _running.put(key, (_whole_or_program(command or ""), site))


def _noting_exit(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def handle_exit_status(self: Any, *args: object, **kwargs: object) -> None:
        original(self, *args, **kwargs)
        # `Popen.__del__` gets here too, even while the interpreter takes our module apart.
        try:
            started = _running.by_key.pop(id(self), None)
            # There, the program could not be started, and the user gets an error.
            if started and sys._getframe(1).f_code.co_name != "_execute_child":
                _note(started[0], self.returncode, started[1])
        except Exception:
            return

    return handle_exit_status


class _System:
    """Not a function, which unlike the built-in would bind as a method and could not be pickled."""

    def __init__(self, original: Callable[..., int]) -> None:
        functools.update_wrapper(self, original)
        self._original = original

    def __call__(self, /, *args: object, **kwargs: object) -> int:
        try:
            status = self._original(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        with suppress(Exception):
            if status and (site := own_line(sys._getframe(1))):
                command = as_text(args[0] if args else kwargs["command"]) or ""
                code = os.waitstatus_to_exitcode(status) if os.name == "posix" else status
                _note(_whole_or_program(command), code, site)
        return status

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce__(self) -> tuple[object, ...]:
        """As the original, for `pool.map(os.system, commands)`."""
        return operator.getitem, ((self._original,), 0)


def _note(command: str, exit_code: int, site: Site) -> None:
    if exit_code and _stand_ins and not is_our_work():
        record.failed_children.put(next(record.ticks), FailedChild(command, exit_code, site))


def _joined(words: list[object]) -> str:
    return shlex.join("?" if (text := as_text(word)) is None else text for word in words)


def _whole_or_program(command: str) -> str:
    """Never a part, since half a secret escapes redaction."""
    if len(command) <= _MAX_COMMAND:
        return command
    start = io.StringIO(command[:_MAX_COMMAND])
    words = shlex.shlex(start, posix=True)
    words.whitespace_split = True
    with suppress(ValueError):  # The cut fell inside quotes.
        for word in words:
            if "=" not in word and start.tell() < _MAX_COMMAND:  # No `KEY=value`, no cut word.
                return f"{shlex.quote(word)} ..."
    return "..."
