"""Chained hooks for uncaught errors, in the main thread and in others."""

from __future__ import annotations

import atexit
import itertools
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from types import TracebackType

from .._containment import say
from .._export import isolation
from .._export.exported_failures import is_failure
from .._export.plan import Plan
from .._host import interrupts
from .._values.text import one_line
from . import hydra_jobs, nesting


class Hooks:
    """Watches the whole process for one plan. The earlier hooks run first, and show the error."""

    def __init__(self, plan: Plan, *, threads_only: bool = False) -> None:
        self._plan = plan
        self._thread_failures: dict[object, Iterator[int]] = {}
        self._previous_hook = sys.excepthook
        self._previous_thread_hook = threading.excepthook
        nesting.enter(plan, whole_process=True)
        if not threads_only:
            sys.excepthook = self._on_uncaught
        threading.excepthook = self._on_uncaught_in_thread
        atexit.register(self._on_exit)
        self._stop_following_jobs = hydra_jobs.follow(plan)

    def remove(self) -> None:
        """A hook that somebody has chained since stays in place, and only passes errors on."""
        atexit.unregister(self._on_exit)
        self._stop_following_jobs()
        if sys.excepthook == self._on_uncaught:
            sys.excepthook = self._previous_hook
        if threading.excepthook == self._on_uncaught_in_thread:
            threading.excepthook = self._previous_thread_hook
        nesting.leave(self._plan)

    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, frames: TracebackType | None
    ) -> None:
        when = time.time()
        with suppress(KeyboardInterrupt), interrupts.held(), ExitStack() as stack:
            # torchrun's SIGTERM follows a peer's end about as fast as the error that it causes.
            # Elsewhere the earlier hook may be a debugger, which `kill` must still end.
            if "TORCHELASTIC_RUN_ID" in os.environ:
                stack.enter_context(isolation.sigterm_deferred(None))
            stack.callback(self._export_uncaught, error, when)
            with while_showing(self._previous_hook):
                self._previous_hook(kind, error, frames)

    def _export_uncaught(self, error: BaseException, when: float) -> None:
        at_prompt = hasattr(sys, "ps1")
        is_typo = at_prompt and isinstance(error, KeyboardInterrupt | SyntaxError)
        if is_failure(error) and not is_typo:
            # Python sets `last_value` first, unlike a script that calls the hook and goes on.
            is_uncaught = getattr(sys, "last_value", None) is error
            is_final = is_uncaught and not at_prompt and not sys.flags.inspect
            nesting.on_failure(self._plan, error, shown=True, is_final=is_final, when=when)
            if not at_prompt and nesting.times_open(self._plan):
                nesting.on_process_end(failed=True)
            if type(error) is KeyboardInterrupt:
                restore_death_by_sigint()

    def _on_uncaught_in_thread(self, arguments: threading.ExceptHookArgs) -> None:
        try:
            self._previous_thread_hook(arguments)
        finally:
            error = arguments.exc_value
            if isinstance(error, Exception) and is_failure(error):
                earlier = self._count_earlier(error)
                if earlier == 0:
                    nesting.on_failure(self._plan, error, shown=True)
                elif earlier == 1 and nesting.times_open(self._plan):
                    name = one_line(type(error).__name__)
                    say(
                        f"artifacts: another thread raised {name} at the same place; "
                        "only the first is exported"
                    )

    def _count_earlier(self, error: Exception) -> int:
        """A pool of threads that all die at one place is one failure."""
        path = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        place = (type(error), *path)
        return next(self._thread_failures.setdefault(place, itertools.count()))

    def _on_exit(self) -> None:
        nesting.on_process_end()


def restore_death_by_sigint() -> None:
    """Python exits by SIGINT only if the last source text that it ran ended in Ctrl-C.

    An export runs more, as each new dataclass does, and the status would become 1.
    """
    with suppress(KeyboardInterrupt):
        exec("raise KeyboardInterrupt", {})


def while_showing(hook: object) -> AbstractContextManager[None]:
    """A hook other than Python's own may be a debugger, in which Ctrl-C must work."""
    return interrupts.held() if hook is sys.__excepthook__ else interrupts.allowed()


def is_reimporting_main() -> bool:
    """True while a spawned child, such as a DataLoader worker, runs the script's top level."""
    process = sys.modules.get("multiprocessing.process")
    return process is not None and getattr(process.current_process(), "_inheriting", False)
