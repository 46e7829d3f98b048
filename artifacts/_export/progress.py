"""Says what an export is doing, once it has taken more than a moment."""

from __future__ import annotations

import sys
import threading
from contextlib import suppress
from typing import TextIO

from .._containment import is_silenced

QUIET_SECONDS = 1.5


class Progress:
    def __init__(self) -> None:
        # Taken now: the streams are muted while the user's code runs again.
        self._stream: TextIO | None = None if is_silenced() else sys.stderr
        self._activity = "collecting"
        self._shown: str | None = None
        self._is_slow = False
        self._is_over = threading.Event()
        # Not a Timer, which takes the number that the user's next thread would have had.
        self._timer = threading.Thread(target=self._wait, name="artifacts-progress", daemon=True)

    def __enter__(self) -> Progress:
        try:
            self._timer.start()
        except RuntimeError:  # At interpreter exit, or out of memory.
            self._is_slow = True
        return self

    def __exit__(self, *_error: object) -> None:
        self._is_over.set()
        if self._timer.is_alive():
            self._timer.join(QUIET_SECONDS)

    def mute(self) -> None:
        self._stream = None

    def now(self, activity: str) -> None:
        self._activity = activity
        if self._is_slow:
            self._show()

    def _wait(self) -> None:
        if not self._is_over.wait(QUIET_SECONDS):
            self._is_slow = True
            self._show()

    def _show(self) -> None:
        stream = self._stream
        if stream is None or self._shown == self._activity:
            return
        lead = "writing a bundle (Ctrl-C stops it): " if self._shown is None else ""
        self._shown = self._activity
        with suppress(OSError, ValueError):
            stream.write(f"artifacts: {lead}{self._activity} ...\n")
            stream.flush()
