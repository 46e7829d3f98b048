"""How a process ended that is another's child. Only its parent is sure to be told."""

from __future__ import annotations

import fcntl
import os
import signal
import struct
from contextlib import suppress

import psutil

# PIDFD_GET_INFO of linux/pidfd.h, which from Linux 6.15 has the status of a collected process.
_GET_INFO, _INFO_EXIT = 0xC040FF0B, 8
_INFO = struct.Struct("Q52xi")
# Of /proc/PID/stat, counted from the field after the name.
_STATE_FIELD, _STATUS_FIELD = 0, 49
# What faulthandler writes before it lets the signal through.
_CRASHES = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating point exception": signal.SIGFPE,
    "Floating-point exception": signal.SIGFPE,
}


class ExitWatch:
    def __init__(self, process: psutil.Process) -> None:
        self._process = process
        # Becomes readable as the process ends.
        self.descriptor: int | None = None
        with suppress(AttributeError, OSError):
            self.descriptor = os.pidfd_open(process.pid)

    def has_ended(self) -> bool:
        try:
            is_zombie = self._process.status() == psutil.STATUS_ZOMBIE
            return is_zombie or not self._process.is_running()
        except psutil.Error:
            return True

    def status(self, stacks: str) -> int | None:
        """Once it has ended. Minus the signal's number if it died of one; None if nothing tells."""
        for read in (self._while_uncollected, self._once_collected):
            with suppress(OSError, ValueError, IndexError):
                if (status := read()) is not None:
                    return os.waitstatus_to_exitcode(status)
        named = (
            -number for text, number in _CRASHES.items() if f"Fatal Python error: {text}" in stacks
        )
        return next(named, None)

    def _while_uncollected(self) -> int | None:
        with open(f"/proc/{self._process.pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return int(fields[_STATUS_FIELD]) if fields[_STATE_FIELD] in (b"Z", b"X") else None

    def _once_collected(self) -> int | None:
        if self.descriptor is None:
            return None
        mask, status = _INFO.unpack(
            fcntl.ioctl(self.descriptor, _GET_INFO, _INFO.pack(_INFO_EXIT, 0))
        )
        return int(status) if mask & _INFO_EXIT else None

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
