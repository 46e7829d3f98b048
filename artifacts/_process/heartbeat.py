"""Shared memory in which the script leaves its progress. It outlives any kind of death."""

from __future__ import annotations

import marshal
import mmap
import os
import struct
import tempfile
import zlib

from .._recorder.history import Row
from .._recorder.state import BEATS, BEATS_AT_STEP, COUNTS, STEPS

ROWS = 64
_MOST_INPUTS = 8
# The header's words: the recorder's counts, then two of our own.
_MODULES, _ROWS_WRITTEN, _HEADER_WORDS = range(COUNTS, COUNTS + 3)
_HEADER_BYTES = _HEADER_WORDS * 8
# A row's length and checksum come before it.
_PREFIX = struct.Struct("II")
_SLOT_BYTES = 2048
_ROW_BYTES = _SLOT_BYTES - _PREFIX.size
_SIZE = _HEADER_BYTES + ROWS * _SLOT_BYTES


def anonymous_file() -> int:
    """A file without a name, so that nothing is left when both processes are killed."""
    if hasattr(os, "memfd_create"):
        try:
            return os.memfd_create("artifacts")
        except OSError:
            pass  # Some sandboxes forbid it.
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Heartbeat:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _SIZE)
        self._words = memoryview(self._memory)[:_HEADER_BYTES].cast("q")
        # The script's recorder counts straight into these.
        self.counts = self._words[:COUNTS]

    @classmethod
    def create(cls) -> Heartbeat:
        descriptor = anonymous_file()
        os.ftruncate(descriptor, _SIZE)
        return cls(descriptor)

    def count_modules(self, count: int) -> None:
        self._words[_MODULES] = count

    def add_row(self, row: Row) -> None:
        encoded = marshal.dumps(row)  # type: ignore[arg-type]
        if len(encoded) > _ROW_BYTES:
            encoded = _shortened(row)
        written = self._words[_ROWS_WRITTEN]
        self._memory.seek(_HEADER_BYTES + written % ROWS * _SLOT_BYTES)
        self._memory.write(_PREFIX.pack(len(encoded), zlib.crc32(encoded)) + encoded)
        self._words[_ROWS_WRITTEN] = written + 1

    @property
    def beats(self) -> int:
        return self.counts[BEATS]

    @property
    def progress(self) -> tuple[int, int]:
        """Changes whenever the script gets anywhere."""
        return self.beats, self._words[_MODULES]

    @property
    def step(self) -> int | None:
        """Completed optimizer steps; None if the script never called into torch."""
        return self.counts[STEPS] if self.beats else None

    @property
    def is_mid_step(self) -> bool:
        return self.beats != self.counts[BEATS_AT_STEP]

    def rows_since(self, seen: int) -> tuple[list[Row], int]:
        """The rows after the first `seen` that are still here, and how many were ever written."""
        written = self._words[_ROWS_WRITTEN]
        rows = []
        for number in range(max(seen, written - ROWS), written):
            start = _HEADER_BYTES + number % ROWS * _SLOT_BYTES
            slot = self._memory[start : start + _SLOT_BYTES]
            length, checksum = _PREFIX.unpack_from(slot)
            encoded = slot[_PREFIX.size :][:length]
            if encoded and zlib.crc32(encoded) == checksum:  # Else it is half overwritten.
                rows.append(marshal.loads(encoded))
        return rows, written


def _shortened(row: Row) -> bytes:
    encoded = marshal.dumps({**row, "inputs": row["inputs"][:_MOST_INPUTS]})
    return encoded if len(encoded) <= _ROW_BYTES else marshal.dumps({**row, "inputs": []})
