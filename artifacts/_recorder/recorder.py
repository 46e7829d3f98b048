"""The process's one recorder: who shares it, and what they can ask of it. Imports no torch."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .._host.imports import when_imported
from .._own_imports.scope import own_imports
from .state import RunState

if TYPE_CHECKING:
    from torch import Tensor, nn

    from .checking import Checking
    from .observer import Observer


class Recorder(RunState):
    observer: Observer | None
    # Present once a collector has asked for the checks.
    checking: Checking | None = None

    def models(self) -> list[nn.Module]:
        """The living modules that the script called itself, in order of first call."""
        return self.observer.models() if self.observer else []

    def last_inputs(self, model: nn.Module) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        return self.observer.last_inputs(model) if self.observer else None

    def never_had_gradient(self, parameter: Tensor) -> bool:
        """Whether backward passes through its model have all left it without a gradient."""
        return self.observer is not None and self.observer.inventories.starved(parameter)

    def has_non_finite_weights(self) -> bool:
        if self.observer is None:
            return False
        with self.paused():
            return self.observer.health.weights_are_non_finite(self.observer.inventories)

    def silent_failure(self) -> str | None:
        """What is wrong with a run that has raised nothing, if anything."""
        if self.has_non_finite_weights():
            return "its weights hold NaN or Inf"
        with self.paused():
            stall = None if self.observer is None else self.observer.health.stall()
        return (
            None if stall is None else f"its GradScaler skipped the last {stall.in_a_row} updates"
        )

    def forget_discarded_model(self) -> None:
        """Drop the record of a bad step if the script has freed the model that it spoiled."""
        if self.observer is not None:
            with self.paused():
                self.observer.health.forget_discarded_model()

    def rest(self) -> None:
        """Stop watching torch calls until the next forward: the loop is over for now."""
        if self.observer is not None:
            self.observer.loss_calls.leave()

    def restart(self) -> None:
        """Start afresh, in a process that holds many runs: cells, tests or a sweep's jobs.

        The wrappers stay in torch: other collectors may rely on them, and Dynamo guards on them.
        """
        if self.observer is not None:
            self.rest()
            self.clear()
            self.observer.forget()

    def set_checks(self, are_wanted: bool, silenced: set[str]) -> None:
        if self.checking is None and are_wanted:
            with own_imports():
                from .checking import Checking

            self.checking = Checking(self)
        if self.checking is not None:
            self.checking.is_wanted, self.checking.silenced = are_wanted, silenced
            self.checking.follow(self.observer)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing that this thread does inside counts as the user's training."""
        if self.observer is None:
            yield
            return
        with self.observer.paused():
            yield

    def _attach(self) -> None:
        from .observer import Observer

        self.observer = Observer(self)
        self.observer.attach()
        if self.checking is not None:
            self.checking.follow(self.observer)


class _Shared:
    lock = threading.RLock()
    recorder: Recorder | None = None
    users = 0
    cancel_wait: Callable[[], None] | None = None


def active() -> Recorder | None:
    return _Shared.recorder


def restart() -> None:
    if _Shared.recorder is not None:
        _Shared.recorder.restart()


def acquire(*, sync: bool = False, keep_models: bool = False) -> Recorder:
    """Start recording, or join the recording under way. Pair with `release`."""
    with _Shared.lock:
        if _Shared.recorder is None:
            _Shared.recorder = Recorder()
            _Shared.cancel_wait = when_imported("torch", _Shared.recorder._attach)
        _Shared.users += 1
        _Shared.recorder.sync |= sync
        _Shared.recorder.keep_models |= keep_models
        return _Shared.recorder


def release() -> None:
    """The last user takes every hook out of torch, and every pass goes. Counts and rows stay."""
    with _Shared.lock:
        _Shared.users = max(_Shared.users - 1, 0)
        observer = None if _Shared.users else _stop()
        if observer is not None:
            observer.let_go()


def _stop() -> Observer | None:
    recorder, _Shared.recorder = _Shared.recorder, None
    if recorder is None:
        return None
    if _Shared.cancel_wait is not None:
        _Shared.cancel_wait()
    if recorder.checking is not None:
        recorder.set_checks(False, set())
    if recorder.observer is not None:
        recorder.observer.detach()
    return recorder.observer


def _forget_in_child() -> None:
    """A forked worker is not the run, and must not report progress in its name.

    The passes stay: the child may be there to play them back.
    """
    _Shared.lock = threading.RLock()
    if _Shared.recorder is not None:
        _Shared.recorder.counts = list(_Shared.recorder.counts)
    _Shared.users = 0
    _stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
