"""Calls the checks, so that neither their work nor their faults reach the run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ...._containment import contained
from ...._own_imports.scope import own_imports
from ...._torch import internals
from ...switch import this_thread
from .check import Check

Handler = tuple[Check | None, Callable[..., Any]]


def handlers_of(event: str, checks: Sequence[Check]) -> list[Handler]:
    unheard = getattr(Check, event)
    return [(c, getattr(c, event)) for c in checks if getattr(type(c), event) is not unheard]


def tell(handlers: Sequence[Handler], *event: object) -> None:
    if not handlers:
        return
    nesting, grad_enabled = this_thread.nesting, torch.is_grad_enabled()
    depth, was_paused = nesting.depth, nesting.is_paused
    callback = internals.set_compile_callback(None)
    try:
        nesting.depth, nesting.is_paused = depth + 1, True
        with internals.without_function_modes():
            torch.set_grad_enabled(False)
            try:
                for check, handler in handlers:
                    if check is None or check.fault is None:
                        _call(check, handler, event)
            finally:
                torch.set_grad_enabled(grad_enabled)
    finally:
        nesting.depth, nesting.is_paused = depth, was_paused
        if callback is not None:
            internals.set_compile_callback(callback)


def _call(check: Check | None, handler: Callable[..., Any], event: tuple[object, ...]) -> None:
    try:
        handler(*event)
    except RecursionError:
        pass  # The user's recursion, which happened to run out here.
    except Exception:
        note = None if check is None else partial(setattr, check, "fault")
        with own_imports(), contained(note, where=f"check {check.name}" if check else "checks"):
            raise
