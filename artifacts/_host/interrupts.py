"""Makes Ctrl-C wait for a moment at which stopping still leaves a bundle."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from .signal_handlers import handled_by

# Once Ctrl-C has waited this long, the next one goes through wherever we are.
_PATIENCE_SECONDS = 5.0
# A press that follows a delivered one this closely would only cut the cleaning up short.
_CLEAN_UP_SECONDS = 1.0


class _Hold:
    """The handler of SIGINT. `handler` is the one that it stands in for; None for SIG_DFL."""

    def __init__(self, handler: Callable[[int, FrameType | None], object] | None) -> None:
        self._handler = handler
        self.is_allowed = False
        self._first_press: float | None = None
        self._last_raise = -_CLEAN_UP_SECONDS
        self._is_waiting = False

    def __call__(self, _number: int, frame: FrameType | None) -> None:
        if _hold is not self:  # In a forked child, or restored by somebody who had saved us.
            self._pass_on(frame)
            return
        now = time.monotonic()
        self._first_press = self._first_press or now
        self._is_waiting = True
        is_due = self.is_allowed or now - self._first_press > _PATIENCE_SECONDS
        if is_due and now - self._last_raise > _CLEAN_UP_SECONDS:
            self.deliver(frame)

    def deliver(self, frame: FrameType | None = None) -> None:
        if not self._is_waiting:
            return
        try:
            if self._handler is None:
                raise KeyboardInterrupt  # It still waits: the process dies when the hold ends.
            self._is_waiting = False
            self._handler(signal.SIGINT, frame)
        except BaseException:
            self._last_raise = time.monotonic()
            raise

    def end(self) -> None:
        has_raised = self._last_raise > 0
        if self._is_waiting and not (has_raised and self._handler is signal.default_int_handler):
            self._pass_on(None)

    def _pass_on(self, frame: FrameType | None) -> None:
        if self._handler is None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        else:
            self._handler(signal.SIGINT, frame)


_hold: _Hold | None = None


def _forget_hold() -> None:
    global _hold
    _hold = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_hold)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def held() -> Iterator[None]:
    """Ctrl-C takes effect in the next `allowed` block, or when the outermost `held` one ends."""
    global _hold
    previous = signal.getsignal(signal.SIGINT)
    if _hold is not None or not _in_main_thread() or previous in (None, signal.SIG_IGN):
        with _allowing(False):
            yield
        return
    hold = _hold = _Hold(previous if callable(previous) else None)
    try:
        with handled_by(signal.SIGINT, hold):
            yield
    finally:
        _hold = None
        hold.end()


@contextmanager
def allowed() -> Iterator[None]:
    with _allowing(True):
        yield


@contextmanager
def _allowing(is_allowed: bool) -> Iterator[None]:
    hold = _hold
    if hold is None or not _in_main_thread():
        yield
        return
    was_allowed, hold.is_allowed = hold.is_allowed, is_allowed
    try:
        if is_allowed:
            hold.deliver()
        yield
    finally:
        hold.is_allowed = was_allowed
    if was_allowed:
        hold.deliver()
