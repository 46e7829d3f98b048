"""Shared memory for what Python writes to a stream that cannot be read back, such as /dev/null."""

from __future__ import annotations

import mmap
import os

from .heartbeat import anonymous_file
from .output import HELD_BYTES

# The count of all bytes written comes first, and then a ring of the latest.
_HEADER_BYTES = 8
_SIZE = _HEADER_BYTES + HELD_BYTES


class DiscardedOutput:
    """It takes no lock, since signal handlers print too."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        memory = memoryview(mmap.mmap(descriptor, _SIZE))
        self._count, self._ring = memory[:_HEADER_BYTES].cast("q"), memory[_HEADER_BYTES:]

    @classmethod
    def create(cls) -> DiscardedOutput:
        descriptor = anonymous_file()
        os.ftruncate(descriptor, _SIZE)
        return cls(descriptor)

    def add(self, chunk: bytes) -> None:
        end = self._count[0] + len(chunk)
        chunk = chunk[-HELD_BYTES:]
        start = (end - len(chunk)) % HELD_BYTES
        first, wrapped = chunk[: HELD_BYTES - start], chunk[HELD_BYTES - start :]
        self._ring[start : start + len(first)] = first
        self._ring[: len(wrapped)] = wrapped
        self._count[0] = end

    def since(self, seen: int) -> tuple[bytes, int]:
        """The bytes after the first `seen` that are still here, and how many were ever written."""
        end = self._count[0]
        length = max(0, min(end - seen, HELD_BYTES))
        start = (end - length) % HELD_BYTES
        first = bytes(self._ring[start : start + length])
        return first + bytes(self._ring[: length - len(first)]), end
