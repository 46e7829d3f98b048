"""The end of a watched process: its error is shown as Python would, and then exported."""

from __future__ import annotations

import runpy
import sys
import threading
import time
import traceback
from contextlib import suppress

from .._collector import nesting
from .._collector.hooks import while_showing
from .._containment import say
from .._export.exported_failures import outline
from .._host.tracebacks import hide_our_frames
from .._process import link
from .._process.messages import ScriptEnded
from .._torch.process_group import seat_in_process_group
from . import own_failure
from .asking import ask
from .handing_down import Settings

# The exit status under ARTIFACTS_STRICT=1 when the fault is ours (EX_SOFTWARE).
OUR_FAULT = 70
_LONGEST_WAIT_SECONDS = 120.0
_POLL_SECONDS = 0.1


def end_well(settings: Settings) -> None:
    link.send(ScriptEnded(is_settled=False))
    is_idle = not own_failure.has_trained() and seat_in_process_group() is None
    if settings.plan.options.always and is_idle and ask(settings.address, "has_exported_child")[0]:
        nesting.on_process_end(failed=True)  # It only launched the run.
    # Other threads may still be training; the check then comes at exit, after they are joined.
    if all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate()):
        nesting.on_process_end()


def end_unexported() -> None:
    nesting.on_process_end(failed=True)
    link.send(ScriptEnded(is_settled=True))


def end_with(error: BaseException, settings: Settings, when: float, *, shown: bool = True) -> None:
    if _never_started(error) or own_failure.passes_on_a_childs_failure(error, settings.address):
        end_unexported()
        return
    try:
        is_final = not sys.flags.inspect
        settled = nesting.on_failure(
            settings.plan, error, shown=shown, is_final=is_final, when=when
        )
    except Exception:  # Only under ARTIFACTS_STRICT=1.
        traceback.print_exc()
        link.send(ScriptEnded(is_settled=True))
        raise SystemExit(OUR_FAULT) from None
    nesting.on_process_end(failed=True)
    link.send(ScriptEnded(is_settled=settled, error=outline(error)))
    if seat_in_process_group() is not None:
        _let_other_ranks_finish(settings.address)


def _let_other_ranks_finish(address: str | None) -> None:
    """The first rank to exit has the others stopped, and Lightning does that with SIGKILL."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while ask(address, "is_another_exporting")[0] and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _never_started(error: BaseException) -> bool:
    """`-m` named no module, which runpy reports by exiting."""
    return isinstance(error, SystemExit) and type(error.__context__).__module__ == runpy.__name__


def show_exit(error: SystemExit) -> SystemExit:
    """Print `sys.exit("message")` now, in case the export takes the process down."""
    if isinstance(error.code, int):
        return error
    say(str(error.code))
    return SystemExit(1)


def show_uncaught(error: BaseException) -> BaseException:
    """Returns the error, or the exit that the user's hook asked for."""
    details = (type(error), error, error.__traceback__)
    sys.last_type, sys.last_value, sys.last_traceback = details
    if sys.version_info >= (3, 12):
        sys.last_exc = error
    for stream in (sys.stderr, sys.stdout):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
    try:
        with while_showing(sys.excepthook):
            sys.excepthook(*details)
    except SystemExit as hook_exit:
        return hook_exit
    except BaseException as hook_error:
        hide_our_frames(hook_error)
        say("Error in sys.excepthook:")
        sys.__excepthook__(type(hook_error), hook_error, hook_error.__traceback__)
        say("\nOriginal exception was:")
        sys.__excepthook__(*details)
    return error
