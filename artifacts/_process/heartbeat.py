"""Shared memory in which the script leaves its progress. It outlives any kind of death."""

from __future__ import annotations

import marshal
import mmap
import os
import struct
import tempfile
import zlib

from .._recorder.history import InputLayout, Row
from .._recorder.state import BEATS, BEATS_AT_STEP, COUNTS, STEPS
from . import collective_log, thread_names

# The supervisor looks ten times a second, and must not miss a spike among the shortest steps.
ROWS = 1024
_MOST_INPUTS = 8
# The header's words: the recorder's counts, then two of our own.
_MODULES, _ROWS_WRITTEN, _HEADER_WORDS = range(COUNTS, COUNTS + 3)
_HEADER_BYTES = _HEADER_WORDS * 8
# A row's step, loss, gradient norm and rate, then whether each of the three was read and `skipped`.
_NUMBERS = struct.Struct("qddd????4x")
# Its inputs follow, with their length and checksum before them.
_PREFIX = struct.Struct("II")
_SLOT_BYTES = 2048
_INPUTS_BYTES = _SLOT_BYTES - _NUMBERS.size - _PREFIX.size
# One more than is read, since the script may be writing it.
_SLOTS = ROWS + 1
_NAMES_START = _HEADER_BYTES + _SLOTS * _SLOT_BYTES
_LOG_START = _NAMES_START + thread_names.SIZE
_SIZE = _LOG_START + collective_log.SIZE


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
        # Equal batches share one description, so most steps write only their numbers.
        self._inputs_in: list[object] = [None] * _SLOTS
        whole = memoryview(self._memory)
        self.thread_names = thread_names.ThreadNames(whole[_NAMES_START:_LOG_START])
        self.collectives = collective_log.CollectiveLog(whole[_LOG_START:])

    @classmethod
    def create(cls) -> Heartbeat:
        descriptor = anonymous_file()
        os.ftruncate(descriptor, _SIZE)
        return cls(descriptor)

    def count_modules(self, count: int) -> None:
        self._words[_MODULES] = count

    def add_row(self, row: Row) -> None:
        written = self._words[_ROWS_WRITTEN]
        slot = written % _SLOTS
        start = _HEADER_BYTES + slot * _SLOT_BYTES
        loss, norm, rate = row["loss"], row["grad_norm"], row["lr"]
        _NUMBERS.pack_into(
            *(self._memory, start, row["step"], loss or 0, norm or 0, rate or 0),
            *(loss is not None, norm is not None, rate is not None, "skipped" in row),
        )
        if self._inputs_in[slot] is not row["inputs"]:
            self._inputs_in[slot] = row["inputs"]
            encoded = _encoded(row["inputs"])
            self._memory.seek(start + _NUMBERS.size)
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
        slots = {}
        for number in range(max(seen, written - ROWS), written):
            start = _HEADER_BYTES + number % _SLOTS * _SLOT_BYTES
            slots[number] = self._memory[start : start + _SLOT_BYTES]
        # The script may have gone on to overwrite the oldest.
        first_whole = self._words[_ROWS_WRITTEN] - ROWS
        rows = (_row_in(slot) for number, slot in slots.items() if number >= first_whole)
        return [row for row in rows if row is not None], written


def _encoded(inputs: list[InputLayout]) -> bytes:
    options = (marshal.dumps(kept) for kept in (inputs, inputs[:_MOST_INPUTS], []))
    return next(encoded for encoded in options if len(encoded) <= _INPUTS_BYTES)


def _row_in(slot: bytes) -> Row | None:
    step, loss, norm, rate, has_loss, has_norm, has_rate, skipped = _NUMBERS.unpack_from(slot)
    length, checksum = _PREFIX.unpack_from(slot, _NUMBERS.size)
    encoded = slot[_NUMBERS.size + _PREFIX.size :][:length]
    if not encoded or zlib.crc32(encoded) != checksum:
        return None
    row: Row = {
        "step": step,
        "lr": rate if has_rate else None,
        "inputs": marshal.loads(encoded),
        "loss": loss if has_loss else None,
        "grad_norm": norm if has_norm else None,
    }
    if skipped:
        row["skipped"] = True
    return row
