"""The collectors that are open in this process, and the one bundle that they share."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .._containment import contained, describe, is_strict, note_fault, say
from .._devices.condition import asked_once, devices_in_use, is_known_dead
from .._export import isolation
from .._export.plan import Plan, choose_directory
from .._host import interrupts
from .._host.forking import own_fork
from .._host.touched import hook as touched
from .._own_imports.scope import own_imports
from .._process import link, made_settings, output
from .._recorder import rank_folder, recorder
from .._torch.process_group import seat_in_process_group
from . import first_step


@dataclass(frozen=True, eq=False)
class _Entry:
    plan: Plan
    # None for `artifacts run` and install(), which watch every thread.
    thread: int | None


@dataclass
class _State:
    entries: list[_Entry]
    lock: threading.RLock
    exporting_thread: int | None = None
    step_of_last_failure: int | None = None
    has_ended: bool = False


_state = _State([], threading.RLock())


def _forget_parent() -> None:
    """A forked child, such as a DataLoader worker, never exports for its parent's collectors."""
    global _state
    _state = _State([], threading.RLock())
    output.stop_keeping()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def enter(plan: Plan, *, whole_process: bool = False) -> None:
    if is_exporting():
        return
    isolation.require_stack_room()
    active = recorder.acquire(sync=plan.options.sync, keep_models=plan.options.always)
    _state.entries.append(_Entry(plan, None if whole_process else threading.get_ident()))
    _update_checks(active)
    with contained():
        if touched.acquire():
            made_settings.watch()
            first_step.watch()
        output.start_keeping()
        isolation.reserve_memory()


def leave(plan: Plan) -> None:
    own = [entry for entry in _state.entries if entry.plan is plan]
    if is_exporting() or not own:
        return
    here = [entry for entry in own if entry.thread == threading.get_ident()]
    _state.entries.remove((here or own)[-1])
    with contained():
        if (active := recorder.active()) is not None:
            _update_checks(active)
        if touched.release():
            made_settings.stop_watching()
        recorder.release()
        if not _state.entries:
            output.stop_keeping()


def _update_checks(active: recorder.Recorder) -> None:
    asked = [entry.plan.options for entry in _state.entries]
    silenced = {finding_id for options in asked for finding_id in options.silence}
    rank_folder.find = _folder_of_ranks
    active.set_checks(any(options.check for options in asked), silenced)


def _folder_of_ranks() -> Path | None:
    from .._export.ranks.rank_info import find_rank

    plans, found = open_plans(), find_rank(link.standing_process(), seat_in_process_group())
    return choose_directory(plans) / f".ranks-{found[1].id}" if plans and found else None


def restart() -> None:
    """Start afresh, in a process that holds many runs."""
    recorder.restart()
    first_step.watch()


def times_open(plan: Plan) -> int:
    return sum(entry.plan is plan for entry in _state.entries)


def is_exporting() -> bool:
    """True inside an export, which may run the user's decorated functions again."""
    return _state.exporting_thread == threading.get_ident() or own_fork.is_this_process()


def open_plans(*innermost: Plan) -> list[Plan]:
    """From the innermost out. Other worker threads' blocks do not enclose this thread."""
    threads = (None, threading.get_ident(), threading.main_thread().ident)
    enclosing = [entry.plan for entry in reversed(_state.entries) if entry.thread in threads]
    return list(dict.fromkeys([*innermost, *enclosing]))


@contextmanager
def _turn_to_export(unshown: BaseException | None) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(isolation.room_to_work())
        stack.enter_context(interrupts.held())
        stack.enter_context(own_imports())
        stack.enter_context(isolation.sigterm_deferred(unshown))
        stack.enter_context(_state.lock)
        stack.enter_context(asked_once())
        _state.exporting_thread = threading.get_ident()
        stack.callback(setattr, _state, "exporting_thread", None)
        yield


def export(
    plans: list[Plan],
    exception: BaseException | None,
    *,
    requested: bool = False,
    shown: bool = False,
    is_final: bool = False,
    when: float | None = None,
) -> Path:
    """Return the failure's bundle.

    `shown` says that its traceback has been printed, and `is_final` that the script cannot go on.
    """
    when = when or time.time()  # Before any import: ranks are put in order by it.
    with _turn_to_export(None if shown else exception), isolation.process_preserved(exception):
        # Late, since a healthy run never needs the sections, the storage or the views.
        from .._devices.shortage import device_ran_out
        from .._export import devices, request

        path = request.export_once(plans, exception, requested, is_final, when)
        active = recorder.active()
        if active is not None and exception is not None:
            _state.step_of_last_failure = active.step
            with devices.guarded():
                if not device_ran_out(exception) and _silent_failure():
                    _mark_reported(plans)
        return path


def on_failure(
    plan: Plan,
    exception: BaseException,
    *,
    shown: bool = False,
    is_final: bool = False,
    when: float | None = None,
) -> bool:
    """Export while the user's error is on its way; nothing that happens here replaces it.

    Returns False if the failure is left without the bundle that it should have.
    """
    if is_exporting() or not times_open(plan) or _exits_after_export(exception):
        return True
    try:
        exception = _behind_cleanup(exception)
        export(open_plans(plan), exception, shown=shown, is_final=is_final, when=when)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if is_strict():
            raise
        note_fault(error, "export")
        say(f"artifacts: the export failed: {describe(error)}")
        return False
    return True


def _behind_cleanup(exception: BaseException) -> BaseException:
    if exception.__context__ is not None and "torch.distributed" in sys.modules:
        with contained(), own_imports():
            from .._export.ranks.symptoms import behind_cleanup

            return behind_cleanup(exception)
    return exception


def _exits_after_export(exception: BaseException) -> bool:
    """Whether this is the `sys.exit(1)` of a script that has exported its error and is done."""
    active = recorder.active()
    return (
        isinstance(exception, SystemExit)
        and exception.__context__ is None
        and active is not None
        and active.step == _state.step_of_last_failure
    )


def on_success(plan: Plan) -> None:
    """A block ended without an error. Inner calls of a recursive function do not count."""
    if not is_exporting() and times_open(plan) == 1:
        _export_ending(open_plans(plan), always=plan.options.always)


def on_process_end(*, failed: bool = False) -> None:
    """The script is over, for `artifacts run` and every install() at once."""
    with _state.lock:  # Lets a daemon thread finish its export.
        has_ended, _state.has_ended = _state.has_ended, True
    plans = open_plans()
    if plans and not has_ended and not failed:
        always = any(plan.options.always for plan in plans)
        _export_ending(plans, always=always, is_final=not sys.flags.inspect)


def _export_ending(plans: list[Plan], *, always: bool, is_final: bool = False) -> None:
    trouble = _silent_failure()
    is_news = trouble is not None and not plans[0].reported_non_finite
    plans[0].reported_non_finite = trouble is not None
    if is_news:
        _mark_reported(plans)
        say(f"artifacts: warning: the run raised no error, but {trouble}")
    if is_news or always:
        with contained(lambda reason: say(f"artifacts: the export failed: {reason}")):
            export(plans, None, is_final=is_final)


def _silent_failure() -> str | None:
    active = recorder.active()
    if active is not None and "torch" in sys.modules:
        with contained(), own_imports(), asked_once():
            return active.silent_failure() or _unnoticed_death()
    return None


def _unnoticed_death() -> str | None:
    """The look at the weights may be the first call to meet a failed kernel of the last step."""
    return next((f"{name} has failed" for name in devices_in_use() if is_known_dead(name)), None)


def _mark_reported(plans: list[Plan]) -> None:
    for plan in plans:
        plan.reported_non_finite = True
