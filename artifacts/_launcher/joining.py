"""Watches a process that the script or command started, without having started it ourselves.

`standby` calls the public functions, and gives itself as their first argument.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from .._collector.hooks import restore_death_by_sigint
from .._containment import contained, silenced
from .._export.exported_failures import is_failure
from .._export.ranks import rank_info
from .._export.ranks.rank_info import Spawned
from .._host import interrupts
from .._host.interpreter import split_command
from .._host.sites import adopt_next_main, adopt_script
from .._host.tracebacks import hide_our_frames
from .._host.user_files import module_file
from .._own_imports.scope import own_imports
from .._process import link
from .._process.standard_streams import fill_closed_streams, stream_identity
from . import ending, last_errors, own_failure, seats, watching
from .asking import ask
from .handing_down import Settings, hand_down
from .standby import Standby
from .starting import begin_script

if TYPE_CHECKING:
    from .standby import Stack

_DESCRIPTORS = ("heartbeat", "stacks", "channel", "discarded")


@dataclass(frozen=True)
class _Member:
    pid: int
    settings: Settings
    # Else its parent reads its stderr, or a file does, and the supervisor speaks for it.
    is_heard: bool
    is_the_command: bool


_member: _Member | None = None


def _this_member() -> _Member | None:
    return _member if _member is not None and _member.pid == os.getpid() else None


def watch_program(standby: Standby) -> None:
    _join(standby, split_command(sys.orig_argv).program)
    last_errors.follow(_on_uncaught)
    atexit.register(_on_exit)


def export_shown_error(standby: Standby, error: BaseException) -> None:
    """For a program that failed before it imported torch."""
    when = time.time()
    _adopt_main()
    if is_failure(error) and (standby.is_the_command or not own_failure.is_a_tools_remark(error)):
        with suppress(KeyboardInterrupt), interrupts.held():
            _join(standby, split_command(sys.orig_argv).program, is_over=True)
            _end_with(error, when)
        if type(error) is KeyboardInterrupt:
            restore_death_by_sigint()


def export_exit(standby: Standby, error: SystemExit, stack: Stack) -> None:
    """As `export_shown_error`, at exit."""
    if last_errors.if_uncaught(error, stack) is not None:
        export_shown_error(standby, error)


def watch_if_rank(standby: Standby, process: object) -> None:
    """Other children of multiprocessing are workers, whose parent hears of their errors."""
    if (spawned := seats.spawned_as(process)) is not None:
        _join_as_rank(standby, spawned)
        function, *rest = vars(process)["_args"]
        vars(process)["_args"] = (partial(_call_unseen, function), *rest)
    else:
        seats.follow(partial(_join_as_rank, standby, None))


def end_worker(_standby: Standby, error: BaseException | None) -> None:
    if (member := _this_member()) is None:
        return
    if error is None or not is_failure(error):
        ending.end_well(member.settings)
        return
    with suppress(KeyboardInterrupt), interrupts.held():
        # `mp.spawn` has handed the error to the parent, and exits.
        is_handed_on = isinstance(error, SystemExit) and error.__context__ is not None
        error = (error.__context__ if is_handed_on else None) or error
        hide_our_frames(error)
        _end_with(error, time.time(), shown=is_handed_on)


def _call_unseen(function: Callable[..., object], *arguments: object) -> object:
    """`mp.spawn` makes the traceback's text for the parent before we hear of the error."""
    try:
        return function(*arguments)
    except BaseException as error:
        hide_our_frames(error)
        raise


def _join_as_rank(standby: Standby, spawned: Spawned | None) -> None:
    # multiprocessing has given this process its parent's arguments.
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    program = ["-m", spec.name.removesuffix(".__main__")] if spec else sys.argv[:1]
    _join(standby, [*program, *sys.argv[1:]], spawned)
    watching.tell_of_seat()


def _join(
    standby: Standby, command: list[str], spawned: Spawned | None = None, *, is_over: bool = False
) -> None:
    global _member
    with contained(), own_imports():
        settings = Settings.decode(standby.settings)
        settings.plan.command = command
        _adopt_main()
        rank_info.note_spawned(os.getpid(), spawned)
        line, streams = _ask_to_join(settings, spawned)
        shared = [line is None or stream_identity(number) in streams for number in (1, 2)]
        is_the_command = standby.is_the_command and spawned is None
        _member = _Member(os.getpid(), settings, shared[1], is_the_command)
        hand_down(standby.variable)
        watching.watch(settings.plan, line, shares_output=all(shared))
        if not is_over:  # The generators are no longer as they were at the start.
            begin_script()
        link.describe_process()


def _ask_to_join(
    settings: Settings, spawned: Spawned | None
) -> tuple[dict[str, Any] | None, list[list[int]]]:
    """The arguments of `link.connect`, and the streams that the supervisor reads."""
    filled = fill_closed_streams()
    answer, descriptors = ask(
        settings.address, "join", spawned=spawned, command=settings.plan.command
    )
    for descriptor in filled:
        os.close(descriptor)
    if answer is None or len(descriptors) != len(_DESCRIPTORS):
        return None, []
    streams, settings.plan.outer_command = answer.pop("streams"), answer.pop("outer_command")
    return {**answer, **dict(zip(_DESCRIPTORS, descriptors, strict=True))}, streams


def _adopt_main() -> None:
    """As for `artifacts run SCRIPT`: what the user started is theirs, wherever it lies."""
    if script := module_file(sys.modules.get("__main__")):
        adopt_script(script)
    else:
        adopt_next_main()


def _on_uncaught(error: BaseException) -> BaseException:
    when = time.time()  # Showing the error takes a while, and ranks are put in order by this.
    hide_our_frames(error)
    outcome = error
    with suppress(KeyboardInterrupt), interrupts.held():
        outcome = ending.show_uncaught(error)
        _end_program_with(error, when)
    if type(error) is KeyboardInterrupt:
        restore_death_by_sigint()
    return outcome


def _on_exit() -> None:
    if (member := _this_member()) is None:
        return
    if (error := last_errors.final_exit()) is not None:
        with suppress(KeyboardInterrupt), interrupts.held():
            _end_program_with(error, time.time())
    elif own_failure.has_trained() or own_failure.runs_users_script():
        ending.end_well(member.settings)
    else:
        ending.end_unexported()


def _end_program_with(error: BaseException, when: float) -> None:
    global _member
    if (member := _this_member()) is None:
        return
    is_typed = member.is_the_command and sys.argv[0] in ("-c", "-", "")
    if is_failure(error) and (is_typed or not own_failure.is_a_tools_remark(error)):
        _end_with(error, when)
    else:
        ending.end_unexported()
    _member = None


def _end_with(error: BaseException, when: float, *, shown: bool = True) -> None:
    if member := _this_member():
        with nullcontext() if member.is_heard else silenced():
            ending.end_with(error, member.settings, when, shown=shown)
