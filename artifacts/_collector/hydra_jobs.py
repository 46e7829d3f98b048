"""Follows Hydra's jobs, whose errors it catches: no excepthook sees them, and a sweep goes on."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from .._containment import contained
from .._export.exported_failures import is_failure
from .._export.plan import Plan
from .._host.frames import variables
from .._host.hydra_job import find_job
from .._host.imports import when_imported
from .._own_imports.scope import own_imports
from .._process import made_settings
from .._process.made_settings import Settings
from . import nesting

_CALLBACKS_MODULE = "hydra._internal.callbacks"


def follow(plan: Plan) -> Callable[[], None]:
    """Give each job its own record and, if it fails, its own bundle. Returns the undo."""
    undo = ExitStack()

    def job_starts(**_: Any) -> None:
        with contained():
            nesting.restart()
            made_settings.made.pop("hydra", None)
            # Above this frame and `notify` is Hydra's `run_job`.
            with own_imports():
                if job := find_job(variables(sys._getframe(2))):
                    made_settings.add(Settings.of_job(job))

    def job_ends(job_return: object = None, **_: Any) -> None:
        # The public `return_value` would print and raise the error.
        error = getattr(job_return, "_return_value", None)
        status = getattr(getattr(job_return, "status", None), "name", None)
        if status == "FAILED" and isinstance(error, Exception) and is_failure(error):
            nesting.on_failure(plan, error)

    def listen(owner: Any, name: str, listener: Callable[..., None]) -> None:
        original = getattr(owner, name, None)
        if original is None:
            return

        def notify(*args: Any, **kwargs: Any) -> Any:
            if nesting.times_open(plan):
                listener(**kwargs)
            return original(*args, **kwargs)

        def restore() -> None:
            if getattr(owner, name) is notify:
                setattr(owner, name, original)

        setattr(owner, name, notify)
        undo.callback(restore)

    def attach() -> None:
        callbacks = getattr(sys.modules[_CALLBACKS_MODULE], "Callbacks", None)
        listen(callbacks, "on_job_start", job_starts)
        listen(callbacks, "on_job_end", job_ends)

    undo.callback(when_imported(_CALLBACKS_MODULE, attach))
    return undo.close
