"""Gets each signal to the script exactly once, whether it was sent to us or to the whole job."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from . import signal_watcher

_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGABRT")
# SLURM and `timeout` signal a job's processes one after the other.
_GATHERING_SECONDS = 0.05
_ANSWER_SECONDS = 1.0


class Forwarder:
    """Made before the script starts, so that no signal finds us without a handler."""

    def __init__(self, on_resize: Callable[[], None]) -> None:
        self._on_resize = on_resize
        self._watcher: subprocess.Popen[bytes] | None = None
        self.wakeup, writer = os.pipe()
        os.set_blocking(self.wakeup, False)
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        # A signal that we ignore, as under nohup, stays ignored for the script.
        numbers = (getattr(signal, name) for name in _FORWARDED)
        self._numbers = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]
        for number in (*self._numbers, signal.SIGCHLD, signal.SIGWINCH):
            signal.signal(number, lambda _number, _frame: None)

    def start_watcher(self, script: int, command: list[str]) -> None:
        numbers = ",".join(str(int(number)) for number in self._numbers)
        # It inherits the mask, and lifts it once its handlers are in place.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._numbers)
        try:
            self._watcher = subprocess.Popen(
                [sys.executable, signal_watcher.__file__, str(script), numbers, *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def pass_on(self, script: int) -> None:
        received = self._received()
        if any(number in self._numbers for number in received):
            time.sleep(_GATHERING_SECONDS)
            received |= self._received()
        for number in received:
            with suppress(ProcessLookupError):
                if number == signal.SIGWINCH:
                    self._on_resize()
                    os.kill(script, number)
                elif number in self._numbers and not self._reached(script, number):
                    os.kill(script, number)

    def _received(self) -> dict[int, None]:
        try:
            return dict.fromkeys(os.read(self.wakeup, 4096))
        except BlockingIOError:
            return {}

    def _reached(self, script: int, number: int) -> bool:
        if self._watcher is None or os.getpgid(script) != os.getpgrp():
            return False
        questions, answers = self._watcher.stdin, self._watcher.stdout
        assert questions is not None and answers is not None
        with suppress(BrokenPipeError):
            questions.write(bytes([number]))
            while select.select([answers], [], [], _ANSWER_SECONDS)[0]:
                answer = answers.read(2)
                if not answer:
                    break
                if answer[0] == number:  # Else it is a late answer to an earlier question.
                    return bool(answer[1])
        return False

    def script_ended(self) -> None:
        """From now on Ctrl-C stops our own export, and the other signals wait for it."""
        if signal.SIGINT in self._numbers:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._watcher is not None:
            self._watcher.communicate(signal_watcher.DISMISS)
