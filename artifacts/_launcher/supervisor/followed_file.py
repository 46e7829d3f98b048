"""Reads back what the script writes straight to a file."""

from __future__ import annotations

import fcntl
import os
import stat
from contextlib import suppress

from ..._process.output import HELD_BYTES, Tail

_PATH_BYTES = 1024
# Enough to tell whether a file that is appended to has been replaced by other text.
_LAST_BYTES = 256


class FollowedFile:
    """The script's descriptors share their positions with ours, which so tell how far it is."""

    def __init__(self, target: int, reader: int, tail: Tail) -> None:
        self._targets, self._reader, self._tail = [target], reader, tail
        self._appends = bool(fcntl.fcntl(target, fcntl.F_GETFL) & os.O_APPEND)
        self._positions = self._tell()
        self._read_up_to, self._last_bytes = 0, b""
        self.bytes_read = 0
        self.skip()

    @classmethod
    def open(cls, target: int, tail: Tail) -> FollowedFile | None:
        """None unless it is a regular file that we may read."""
        if not stat.S_ISREG(os.fstat(target).st_mode):
            return None
        with suppress(OSError):
            reader = os.open(_path_of(target), os.O_RDONLY)
            if os.path.sameopenfile(reader, target):
                return cls(target, reader, tail)
            os.close(reader)
        return None

    def follow_too(self, target: int) -> None:
        """After `>>log 2>>log`, each of the two has a position of its own."""
        self._targets.append(target)
        self._positions = self._tell()
        self.skip()

    def skip(self) -> None:
        """What the file holds by now is not the script's."""
        with suppress(OSError):
            self._positions = self._tell()
            size = os.fstat(self._reader).st_size
            self._read_up_to = size if self._appends else max(self._positions)
            self._note_last_bytes()

    def catch_up(self) -> None:
        with suppress(OSError):
            earlier, self._positions = self._positions, self._tell()
            moved = [now for now, then in zip(self._positions, earlier, strict=True) if now != then]
            if not moved:
                return
            position = max(moved)
            if self._appends and not self._still_has_last_bytes():
                self._read_up_to = 0  # It was emptied, as by log rotation.
            elif position < self._read_up_to and not self._appends:
                was_cut = os.fstat(self._reader).st_size < self._read_up_to
                self._read_up_to = 0 if was_cut else position
            # One byte more than is held tells the tail that something came before.
            start = max(self._read_up_to, position - HELD_BYTES - 1)
            if position > start:
                self._tail.add(os.pread(self._reader, position - start, start))
            self.bytes_read += abs(position - self._read_up_to)
            self._read_up_to = max(position, self._read_up_to if self._appends else 0)
            self._note_last_bytes()

    def _tell(self) -> list[int]:
        return [os.lseek(target, 0, os.SEEK_CUR) for target in self._targets]

    def _note_last_bytes(self) -> None:
        self._last_bytes = self._read_last_bytes() if self._appends else b""

    def _still_has_last_bytes(self) -> bool:
        return self._read_last_bytes() == self._last_bytes

    def _read_last_bytes(self) -> bytes:
        count = min(self._read_up_to, _LAST_BYTES)
        return os.pread(self._reader, count, self._read_up_to - count)


def _path_of(descriptor: int) -> str | bytes:
    if hasattr(fcntl, "F_GETPATH"):
        return fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_PATH_BYTES)).rstrip(b"\0")
    return f"/proc/self/fd/{descriptor}"
