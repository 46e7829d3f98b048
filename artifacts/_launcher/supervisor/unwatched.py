"""Warns, early in a command's run, of a Python that has lost the hook."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

import psutil

from ..standby import HOOK_FOLDER, VARIABLE
from . import child_processes

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_OF_LOOKING = 120.0
WARNING = (
    "artifacts: warning: a Python process is not watched, since its PYTHONPATH was replaced; "
    "add to it instead, as in PYTHONPATH=src:$PYTHONPATH"
)


class Lookout:
    def __init__(self, command: int) -> None:
        self._command = command
        self._last_look = time.monotonic()
        self._deadline = self._last_look + _SECONDS_OF_LOOKING

    def sees_one(self) -> bool:
        """True at most once."""
        now = time.monotonic()
        if now > self._deadline or now - self._last_look < _SECONDS_BETWEEN_LOOKS:
            return False
        self._last_look = now
        is_found = any(map(_has_lost_the_hook, child_processes.descendants(self._command)))
        if is_found:
            self._deadline = now
        return is_found


def _has_lost_the_hook(process: psutil.Process) -> bool:
    with suppress(psutil.Error, OSError):
        variables = process.environ()
        if VARIABLE in variables and HOOK_FOLDER not in variables.get("PYTHONPATH", ""):
            return os.path.samefile(process.exe(), sys.executable)
    return False
