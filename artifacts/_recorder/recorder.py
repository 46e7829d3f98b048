"""The process's one recorder: what it knows about the run so far. Imports no torch."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .._host.imports import when_imported
from .history import History
from .switch import switch

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from .observer import Observer

# Positions in `Recorder.counts`. A beat is a model call, a backward pass or an optimizer step.
BEATS, STEPS, BEATS_AT_STEP, COUNTS = range(4)


class Recorder:
    def __init__(self) -> None:
        # A supervisor swaps in memory that it shares.
        self.counts: list[int] | memoryview = [0] * COUNTS
        self.history = History()
        self.sync = False
        self.keep_models = False
        # Each is called at every beat.
        self.listeners: tuple[Callable[[], None], ...] = ()
        self.on_row: Callable[[dict[str, Any]], None] | None = None
        # Why recording stopped early, if it did.
        self.fault: str | None = None
        # Present once torch is imported.
        self.observer: Observer | None = None
        self._optimizers: weakref.WeakValueDictionary[int, Optimizer] = (
            weakref.WeakValueDictionary()
        )
        self._latest_optimizer: weakref.ref[Optimizer] | None = None
        self._kept: dict[type, object] = {}

    @property
    def step(self) -> int:
        """Completed optimizer steps, over all optimizers."""
        if switch.stepped:
            self.count_compiled_step()
        return self.counts[STEPS]

    def count_step(self) -> None:
        counts = self.counts
        counts[STEPS] += 1
        counts[BEATS] = counts[BEATS_AT_STEP] = counts[BEATS] + 1

    def count_compiled_step(self) -> None:
        if switch.stepped and switch.observer is self.observer:
            switch.stepped = False
            self.count_step()

    def add_listener(self, listener: Callable[[], None]) -> None:
        self.listeners = (listener, *self.listeners)

    def remove_listener(self, listener: Callable[[], None]) -> None:
        self.listeners = tuple(each for each in self.listeners if each != listener)

    def models(self) -> list[nn.Module]:
        """The living modules that the script called itself, in order of first call."""
        return self.observer.inventories.roots() if self.observer else []

    def optimizers(self) -> list[Optimizer]:
        return list(self._optimizers.values())

    def note_optimizer(self, optimizer: Optimizer) -> None:
        if self._latest_optimizer is not None and self._latest_optimizer() is optimizer:
            return
        self._latest_optimizer = weakref.ref(optimizer)
        if id(optimizer) not in self._optimizers:
            self._optimizers[id(optimizer)] = optimizer
            self.keep(optimizer)

    def keep(self, value: object) -> None:
        """Under `keep_models`, the latest of each class outlives the function that made it."""
        if self.keep_models:
            self._kept[type(value)] = value

    def last_inputs(self, model: nn.Module) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        return self.observer.last_inputs(model) if self.observer else None

    def never_had_gradient(self, parameter: Tensor) -> bool:
        """Whether backward passes through its model have all left it without a gradient."""
        return self.observer is not None and self.observer.inventories.starved(parameter)

    def has_non_finite_weights(self) -> bool:
        if self.observer is None:
            return False
        with self.paused():
            return self.observer.health.weights_are_non_finite(self.models())

    def rest(self) -> None:
        """Stop watching torch calls until the next forward: the loop is over for now."""
        if self.observer is not None:
            self.observer.between.leave()

    def restart(self) -> None:
        """Start afresh, in a process that holds many runs: cells, tests or a sweep's jobs.

        The wrappers stay in torch: other collectors may rely on them, and Dynamo guards on them.
        """
        if self.observer is not None:
            self.rest()
            self.count_compiled_step()
            self.observer.forget()
            self.counts[STEPS], self.history = 0, History()
            self._latest_optimizer = None
            self._optimizers.clear()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing inside counts as the user's training."""
        if self.observer is None:
            yield
            return
        with self.observer.paused():
            yield

    def _attach(self) -> None:
        from .observer import Observer

        self.observer = Observer(self)
        self.observer.attach()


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
    """The last user takes every hook out of torch. What was recorded stays readable."""
    with _Shared.lock:
        _Shared.users = max(_Shared.users - 1, 0)
        if _Shared.users or _Shared.recorder is None:
            return
        recorder, _Shared.recorder = _Shared.recorder, None
        if _Shared.cancel_wait is not None:
            _Shared.cancel_wait()
        if recorder.observer is not None:
            recorder.observer.detach()


def _forget_in_child() -> None:
    """A forked worker is not the run, and must not report progress in its name."""
    _Shared.lock = threading.RLock()
    if _Shared.recorder is not None:
        _Shared.recorder.counts = list(_Shared.recorder.counts)
    _Shared.users = 1
    release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
