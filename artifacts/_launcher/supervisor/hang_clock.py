"""Measures how long the script has gone without progress."""

from __future__ import annotations

import time

import psutil

from . import child_processes
from .script_output import ScriptOutput
from .script_state import ScriptState

# A longer gap between two ticks means that the whole job was suspended, as by Ctrl-Z.
_LONGEST_TICK_SECONDS = 1.0


class HangClock:
    def __init__(self, script: psutil.Process, output: ScriptOutput) -> None:
        self._script, self._output = script, output
        self._last_tick = time.monotonic()
        self._progress: object = None
        self._bytes_in_files = 0
        self._bytes_written: int | None = None
        self._idle_seconds = 0.0

    def tick(self, states: list[ScriptState]) -> float:
        """Returns the seconds in which none of these processes has made progress."""
        now = time.monotonic()
        elapsed, self._last_tick = min(now - self._last_tick, _LONGEST_TICK_SECONDS), now
        previous = self._progress
        self._progress = (
            [state.heartbeat.progress for state in states],
            self._output.bytes_relayed,
        )
        is_busy = any(not state.has_started or state.is_exporting for state in states)
        is_excused = not states or is_busy or self._output.is_held_up
        if is_excused or self._progress != previous or self._has_written_to_a_file():
            self._idle_seconds = 0.0
        else:
            self._idle_seconds += elapsed
        return self._idle_seconds

    def _has_written_to_a_file(self) -> bool:
        """A job's log also grows by what other programs write, such as `nvidia-smi -l`."""
        earlier, self._bytes_in_files = self._bytes_in_files, self._output.bytes_in_files
        if earlier == self._bytes_in_files:
            return False
        written, self._bytes_written = self._bytes_written, self._count_bytes_written()
        return written is None or written != self._bytes_written

    def _count_bytes_written(self) -> int | None:
        """By the script and its children, to anywhere; None where the system does not tell."""
        family = [self._script, *child_processes.descendants(self._script.pid)]
        try:
            return sum(process.io_counters().write_chars for process in family)
        except (psutil.Error, AttributeError, OSError, ValueError, RuntimeError):
            return None
