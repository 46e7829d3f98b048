"""Runs the user's script in this process, as plain `python` would, and exports how it ends."""

from __future__ import annotations

import builtins
import json
import os
import pkgutil
import runpy
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from .._export import isolation
from .._export.exported_failures import is_failure
from .._host import interrupts
from .._host.sites import adopt_next_main, adopt_script
from .._host.tracebacks import drop_own_frame, hide_our_frames
from .._process import link
from . import joining
from .ending import end_well, end_with, show_exit, show_uncaught
from .handing_down import Settings, hand_down
from .standby import Standby
from .starting import begin_script
from .watching import watch

# Python ends its own `__main__`, which is still running us, when nothing refers to it.
_bootstrap_module = sys.modules["__main__"]


def prepare(encoded_launch: str, command: list[str], first_path: list[str]) -> Callable[[], None]:
    """Returns what runs the script."""
    launch = json.loads(encoded_launch)
    settings = Settings.decode(launch["settings"])
    settings.plan.command = command
    if launch["watches_children"]:
        variable = settings.as_variable(os.getppid())
        hand_down(variable)
        Standby(variable, joining).follow_multiprocessing()
    watch(settings.plan, launch["link"])
    begin_script()
    sys.orig_argv = [sys.orig_argv[0], *launch["flags"], *command]
    path = None if command[0] == "-m" else os.path.join(os.getcwd(), command[0])
    # A folder or zip with a __main__.py.
    is_archive = path is not None and pkgutil.get_importer(path) is not None
    sys.path[:0] = [path] if path and is_archive else first_path
    return partial(_launch, settings, partial(_run_as_main, command, path, is_archive))


def _launch(settings: Settings, run: Callable[[], None]) -> None:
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
            ending = _end_with(ending, settings if os.getpid() == process else None)
    elif os.getpid() == process:
        end_well(settings)
    if ending is not None:
        raise ending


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


def _end_with(error: BaseException, settings: Settings | None) -> BaseException:
    """Show and export the error, and return what makes Python exit as it would have.

    `settings` is None in a child that the script forked.
    """
    when = time.time()  # Showing the error takes a while, and ranks are put in order by this.
    drop_own_frame(error)
    hide_our_frames(error)
    ending = show_exit(error) if isinstance(error, SystemExit) else show_uncaught(error)
    if settings is not None:
        end_with(error, settings, when)
    if not isinstance(ending, SystemExit):
        _skip_next_report(error)
    return ending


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
