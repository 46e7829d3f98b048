"""Runs the user's script in this process, as plain `python` would, and exports how it ends."""

from __future__ import annotations

import builtins
import json
import os
import pkgutil
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from .._collector import nesting
from .._collector.hooks import Hooks, while_showing
from .._containment import say
from .._export import isolation
from .._export.exported_failures import is_failure, outline
from .._export.plan import Plan
from .._host import interrupts
from .._host.sites import adopt_next_main, adopt_script
from .._host.tracebacks import drop_own_frame, hide_our_frames
from .._process import link
from .._process.messages import ScriptEnded
from .._recorder import recorder
from .._scene.scene import Options
from .self_description import SelfDescription, pass_on_what_is_heard
from .starting import begin_script

# The exit status under ARTIFACTS_STRICT=1 when the fault is ours (EX_SOFTWARE).
OUR_FAULT = 70
# Python ends its own `__main__`, which is still running us, when nothing refers to it.
_bootstrap_module = sys.modules["__main__"]


def prepare(encoded_settings: str, command: list[str], first_path: list[str]) -> Callable[[], None]:
    """Returns what runs the script."""
    settings = json.loads(encoded_settings)
    plan = _watch(settings, command)
    sys.orig_argv = [sys.orig_argv[0], *settings["flags"], *command]
    path = None if command[0] == "-m" else os.path.join(os.getcwd(), command[0])
    # A folder or zip with a __main__.py.
    is_archive = path is not None and pkgutil.get_importer(path) is not None
    sys.path[:0] = [path] if path and is_archive else first_path
    return partial(_launch, plan, partial(_run_as_main, command, path, is_archive))


def _launch(plan: Plan, run: Callable[[], None]) -> None:
    process = os.getpid()
    try:
        run()
    except BaseException as error:
        ending: BaseException | None = error
    else:
        ending = None
    # Outside the handler, so that no later error is chained to the script's.
    if ending is not None and (not isinstance(ending, SystemExit) or is_failure(ending)):
        with suppress(KeyboardInterrupt), interrupts.held():
            ending = _end_with(ending, plan if os.getpid() == process else None)
    elif os.getpid() == process:
        _end_well()
    if ending is not None:
        raise ending


def _watch(settings: dict[str, Any], command: list[str]) -> Plan:
    options = Options(**{**settings["options"], "redact": tuple(settings["options"]["redact"])})
    plan = Plan(Path(settings["directory"]), settings["directory_is_chosen"], options)
    plan.command = command
    if settings["link"] is not None:
        link.connect(recorder.acquire(), SelfDescription().news, **settings["link"])
        pass_on_what_is_heard()
    Hooks(plan, threads_only=True)
    begin_script()
    return plan


def _run_as_main(command: list[str], path: str | None, is_archive: bool) -> None:
    # Unlike runpy.run_path's, this `__main__` lasts, so its classes can be pickled to the end.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    if path is None:
        sys.argv = ["-m", *command[2:]]
        adopt_next_main()
        run_module(command[1])
        return
    sys.argv = list(command)
    if is_archive:
        run_module("__main__", alter_argv=False)
        return
    adopt_script(path)
    vars(main).update(__file__=path, __cached__=None)
    if path.endswith(".pyc"):
        main.__loader__ = compiled = SourcelessFileLoader("__main__", path)
        code = compiled.get_code("__main__")
    else:
        main.__loader__ = SourceFileLoader("__main__", path)
        code = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    assert code is not None
    link.describe_process()
    exec(code, vars(main))


def _end_well() -> None:
    link.send(ScriptEnded(is_settled=False))
    # Other threads may still be training; the check then comes at exit, after they are joined.
    if all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate()):
        nesting.on_process_end()


def _end_with(error: BaseException, plan: Plan | None) -> BaseException:
    """Show and export the error, and return what makes Python exit as it would have.

    `plan` is None in a child that the script forked.
    """
    when = time.time()  # Showing the error takes a while, and ranks are put in order by this.
    drop_own_frame(error)
    hide_our_frames(error)
    ending = _show_exit(error) if isinstance(error, SystemExit) else _show_uncaught(error)
    if plan is not None:
        settled = _never_started(error) or _export(plan, error, when)
        nesting.on_process_end(failed=True)
        link.send(ScriptEnded(is_settled=settled, error=outline(error)))
    if not isinstance(ending, SystemExit):
        _skip_next_report(error)
    return ending


def _export(plan: Plan, error: BaseException, when: float) -> bool:
    try:
        is_final = not sys.flags.inspect
        return nesting.on_failure(plan, error, shown=True, is_final=is_final, when=when)
    except Exception:  # Only under ARTIFACTS_STRICT=1.
        traceback.print_exc()
        link.send(ScriptEnded(is_settled=True))
        raise SystemExit(OUR_FAULT) from None


def _never_started(error: BaseException) -> bool:
    """`-m` named no module, which runpy reports by exiting."""
    return isinstance(error, SystemExit) and type(error.__context__).__module__ == runpy.__name__


def _show_exit(error: SystemExit) -> SystemExit:
    """Print `sys.exit("message")` now, in case the export takes the process down."""
    if isinstance(error.code, int):
        return error
    say(str(error.code))
    return SystemExit(1)


def _show_uncaught(error: BaseException) -> BaseException:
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


def _skip_next_report(error: BaseException) -> None:
    """The error is raised again for Python to pick the exit status, but it has been shown."""
    hook, frames, restore_last = (
        sys.excepthook,
        error.__traceback__,
        isolation.last_error_restorer(),
    )

    def skip(_kind: type[BaseException], _error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = hook
        error.with_traceback(frames)
        restore_last()

    sys.excepthook = skip
