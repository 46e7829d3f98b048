"""Shared memory in which the script leaves its progress. It outlives any kind of death."""

from __future__ import annotations

import marshal
import mmap
import os
import tempfile
import zlib
from typing import Any

ROWS = 64
_ROW_BYTES = 2048
_MOST_INPUTS = 8
_WORD = 8
# Indices of words: five counters, then a length and a checksum for each row.
_BEATS, _MODULES, _STEP, _ROWS_WRITTEN, _MID_STEP, _FIRST_ROW_WORD = range(6)
_HEADER_BYTES = (_FIRST_ROW_WORD + 2 * ROWS) * _WORD
_SIZE = _HEADER_BYTES + ROWS * _ROW_BYTES
_UNKNOWN = -1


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

    @classmethod
    def create(cls) -> Heartbeat:
        descriptor = anonymous_file()
        os.ftruncate(descriptor, _SIZE)
        heartbeat = cls(descriptor)
        heartbeat._words[_STEP] = _UNKNOWN
        return heartbeat

    def beat(self, step: int) -> None:
        self._words[_BEATS] += 1
        self._words[_STEP] = step

    def note_call(self, step: int) -> None:
        """A module call, a backward pass, or the optimizer step that made `step` what it is."""
        words = self._words
        words[_MID_STEP] = step == max(words[_STEP], 0)
        words[_BEATS] += 1
        words[_STEP] = step

    def count_modules(self, count: int) -> None:
        self._words[_MODULES] = count

    def add_row(self, row: dict[str, Any]) -> None:
        encoded = marshal.dumps(row)
        if len(encoded) > _ROW_BYTES:
            encoded = marshal.dumps({**row, "inputs": row["inputs"][:_MOST_INPUTS]})
        if len(encoded) > _ROW_BYTES:
            encoded = marshal.dumps({**row, "inputs": []})
        words = self._words
        slot = words[_ROWS_WRITTEN] % ROWS
        start = _HEADER_BYTES + slot * _ROW_BYTES
        self._memory[start : start + len(encoded)] = encoded
        words[_FIRST_ROW_WORD + 2 * slot] = len(encoded)
        words[_FIRST_ROW_WORD + 2 * slot + 1] = zlib.crc32(encoded)
        words[_ROWS_WRITTEN] += 1

    @property
    def beats(self) -> int:
        return self._words[_BEATS]

    @property
    def progress(self) -> tuple[int, int]:
        """Changes whenever the script gets anywhere."""
        return self._words[_BEATS], self._words[_MODULES]

    @property
    def step(self) -> int | None:
        """Completed optimizer steps; None if the script never called into torch."""
        step = self._words[_STEP]
        return None if step == _UNKNOWN else step

    @property
    def is_mid_step(self) -> bool:
        return bool(self._words[_MID_STEP])

    def rows_since(self, seen: int) -> tuple[list[dict[str, Any]], int]:
        """The rows after the first `seen` that are still here, and how many were ever written."""
        written = self._words[_ROWS_WRITTEN]
        rows = []
        for number in range(max(seen, written - ROWS), written):
            slot = number % ROWS
            start = _HEADER_BYTES + slot * _ROW_BYTES
            length, checksum = self._words[_FIRST_ROW_WORD + 2 * slot :][:2]
            encoded = self._memory[start : start + length]
            if zlib.crc32(encoded) == checksum:  # Else it is half overwritten.
                rows.append(marshal.loads(encoded))
        return rows, written
