"""Takes in every signal that the supervisor can catch, so that none of them ends it."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

CATCHABLE = frozenset(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
STOPPING = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
# The kernel sends these for our own children and our own writes.
_ALSO_OUR_OWN = {signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ}
# If the kernel is their sender, they are about this process.
_ABOUT_THE_RECEIVER = {signal.SIGCHLD, signal.SIGXCPU}
# A handler that returned from a true fault would meet it again.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP}
# Once the script is gone, the keyboard's signals are about our export.
_FOR_US_LATER = {signal.SIGINT, *STOPPING}
_JOIN_SECONDS = 0.01


class Arrival(NamedTuple):
    number: int
    # By the monotonic clock.
    time: float
    # None if the system does not tell.
    sender: int | None


class Inbox:
    """Made before the script starts. Signals stay blocked, and a thread waits for them.

    That sees each copy of a real-time signal, its sender, and signals that we ignore, as under
    nohup, for which the script may still set a handler.
    """

    def __init__(self) -> None:
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, CATCHABLE)
        # If it is ignored, nobody learns the script's status.
        self._for_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._handlers = {number: signal.getsignal(number) for number in _FOR_US_LATER}
        self._arrivals: deque[Arrival] = deque()
        self.wakeup, self._bell = os.pipe()
        os.set_blocking(self.wakeup, False)
        os.set_blocking(self._bell, False)
        self._is_open = True
        self._thread = threading.Thread(target=self._receive, daemon=True)

    def as_inherited(self) -> None:
        """For the script's process, between fork and exec."""
        if self._for_children == signal.SIG_IGN:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        # Until the exec, Python's handler would swallow it.
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def open(self) -> None:
        """Once the script has inherited how signals were handled."""
        # A thread that a sitecustomize module started has not blocked them.
        for number in CATCHABLE - _ALSO_OUR_OWN - _FAULTS:
            with suppress(OSError):
                signal.signal(number, lambda got, _frame: self._add(got, None))
        self._thread.start()

    def take(self) -> list[Arrival]:
        with suppress(BlockingIOError):
            os.read(self.wakeup, 2**16)
        return [self._arrivals.popleft() for _ in range(len(self._arrivals))]

    def _receive(self) -> None:
        while self._is_open:
            if hasattr(signal, "sigwaitinfo"):
                info = signal.sigwaitinfo(CATCHABLE)
                number, sender = info.si_signo, info.si_pid
                is_own = sender == os.getpid() or (
                    number in _ABOUT_THE_RECEIVER and info.si_code > 0
                )
            else:
                number, sender = signal.sigwait(CATCHABLE), None
                is_own = number in _ALSO_OUR_OWN
            if is_own:
                self._ring()
            else:
                self._add(number, sender)

    def _add(self, number: int, sender: int | None) -> None:
        self._arrivals.append(Arrival(number, time.monotonic(), sender))
        self._ring()

    def _ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._bell, b"!")

    def stop_like(self, number: int) -> None:
        """Stop as that signal would stop us, and return when we are continued."""
        if number not in STOPPING:
            signal.raise_signal(signal.SIGSTOP)
            return
        handler = signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        signal.signal(number, handler)

    def close(self) -> Callable[[], object]:
        """Returns what lets Ctrl-C and Ctrl-Z through again. Other signals wait for good."""
        self._is_open = False
        while self._thread.is_alive():
            os.kill(os.getpid(), signal.SIGURG)
            self._thread.join(_JOIN_SECONDS)
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        return lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _FOR_US_LATER - self._mask)
