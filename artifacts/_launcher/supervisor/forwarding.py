"""Gets each signal to the script exactly once, whether it was sent to us or to the whole job."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ..._host.fresh_python import python_command, python_variables
from . import signal_watcher
from .inbox import STOPPING, Arrival, Inbox

# SLURM and `timeout` signal a job's processes one after the other.
_GATHERING_SECONDS = 0.05
_ANSWER_SECONDS = 5.0
# So long may a signal that reached the watcher wait for our own copy of it.
_RECENT_SECONDS = 1.0
# Real-time signals queue. Of the others, copies that come together count as one.
_FIRST_QUEUED: int = getattr(signal, "SIGRTMIN", signal.NSIG)


@dataclass
class _Sighting:
    """A signal that reached the watcher."""

    number: int
    # When we heard of it.
    time: float
    is_matched: bool = False

    def explains(self, arrival: Arrival) -> bool:
        if self.number != arrival.number:
            return False
        if not self.is_matched:
            return arrival.time - self.time < _RECENT_SECONDS
        return self.number < _FIRST_QUEUED and arrival.time <= self.time


class Forwarder:
    """`on_resize` returns whether a terminal of the script's has changed its size."""

    def __init__(
        self, inbox: Inbox, script: int, command: list[str], on_resize: Callable[[], bool]
    ) -> None:
        self._inbox, self._script, self._on_resize = inbox, script, on_resize
        self._watcher = subprocess.Popen(
            python_command(signal_watcher.__file__, str(script), *command),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=python_variables(),
        )
        self._sightings: list[_Sighting] = []
        self._unread = b""
        self._unanswered = 0
        self._last_question = time.monotonic()
        self._overtakes_until = 0.0
        self.was_told_to_stop = False
        self.was_told_to_end = False

    def pass_on(self) -> None:
        arrivals = [each for each in self._inbox.take() if each.sender != self._watcher.pid]
        if not arrivals:
            # Else a signal that reached only the watcher would be taken for a later one of ours.
            if time.monotonic() - self._last_question > _RECENT_SECONDS:
                self._ask(patience=0.0 if self._unanswered else _GATHERING_SECONDS)
            return
        time.sleep(_GATHERING_SECONDS)
        self._ask(patience=_ANSWER_SECONDS)
        for arrival in arrivals:
            with suppress(ProcessLookupError):
                self._deliver(arrival)
        self._forget_old_sightings()

    def stop_with_script(self, number: int) -> None:
        """So that a shell sees the job stop. Returns when either of us is continued."""
        self._tell(signal_watcher.STOPPING)
        self._inbox.stop_like(number)
        self._tell(signal_watcher.RUNNING)

    def dismiss_watcher(self) -> None:
        self._watcher.kill()
        self._watcher.communicate()

    def _deliver(self, arrival: Arrival) -> None:
        is_needed = not self._has_reached_script(arrival)
        self.was_told_to_end |= arrival.number == signal.SIGTERM
        if arrival.number == signal.SIGWINCH:
            # The terminal's own signal came before the script could see the new size.
            is_needed |= self._on_resize()
        elif arrival.number in (*STOPPING, signal.SIGCONT):
            is_stop = arrival.number in STOPPING
            # If the opposite one came first, our copy of it has overtaken this one.
            is_needed |= is_stop != self.was_told_to_stop and arrival.time < self._overtakes_until
            self.was_told_to_stop = is_stop
            if is_needed:
                undone = {signal.SIGCONT} if is_stop else STOPPING
                self._sightings = [each for each in self._sightings if each.number not in undone]
                self._overtakes_until = time.monotonic() + _GATHERING_SECONDS
        if is_needed:
            os.kill(self._script, arrival.number)

    def _has_reached_script(self, arrival: Arrival) -> bool:
        explaining = [sighting for sighting in self._sightings if sighting.explains(arrival)]
        if sighting := next((each for each in explaining if not each.is_matched), None):
            sighting.is_matched = True
        return bool(explaining) and os.getpgid(self._script) == os.getpgrp()

    def _forget_old_sightings(self) -> None:
        oldest = time.monotonic() - _RECENT_SECONDS - _ANSWER_SECONDS
        self._sightings = [sighting for sighting in self._sightings if sighting.time > oldest]

    def _ask(self, *, patience: float) -> None:
        answers = self._watcher.stdout
        assert answers is not None
        self._last_question = time.monotonic()
        if patience:
            self._unanswered += self._tell(signal_watcher.ASK)
        while self._unanswered and select.select([answers], [], [], patience)[0]:
            chunk = answers.read(2**16)
            *lines, self._unread = (self._unread + chunk).split(b"\n")
            self._unanswered = self._unanswered - len(lines) if chunk else 0
            now = time.monotonic()
            self._sightings += [_Sighting(int(word), now) for word in b" ".join(lines).split()]

    def _tell(self, word: bytes) -> bool:
        assert self._watcher.stdin is not None
        try:
            self._watcher.stdin.write(word)
        except BrokenPipeError:
            return False
        return True
