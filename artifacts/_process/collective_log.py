"""A rank's collectives in shared memory, since torch's flight recorder dies with its process."""

from __future__ import annotations

import marshal
import struct
import time
import zlib
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .._records.collectives import Activity, Purpose

MOST_GROUPS, MOST_PLACES, MOST_TENSORS = 256, 4096, 4
_CALLS, _CALL_BYTES = 512, 256
_NOTES_BYTES = _MODEL_BYTES = 2**20
# Before each stored value, its length and checksum: the rank may die in the middle of a write.
_PREFIX = struct.Struct("II")
# The words: these, three for each group, and a count for each place.
_WRITTEN, _NOTES_END, _INSIDE, _AWAITED, _SINCE, _RANK, _WORLD_SIZE, _GROUPS = range(8)
_COUNTS = _GROUPS + 3 * MOST_GROUPS
_RING = 8 * (_COUNTS + MOST_PLACES)
_NOTES = _RING + _CALLS * _CALL_BYTES
_MODEL = _NOTES + _NOTES_BYTES
SIZE = _MODEL + _MODEL_BYTES

# File, line and function.
Frames = tuple[tuple[str, int, str], ...]
# Name, shape, dtype and kind.
Weight = tuple[str, tuple[int, ...], str, Any]


class GroupNote(NamedTuple):
    name: str
    backend: str
    ranks: list[int] | None


class PlaceNote(NamedTuple):
    activity: Activity
    op: str
    purpose: Purpose | None
    # The user's, outermost first.
    frames: Frames


class Progress(NamedTuple):
    """Of one group."""

    total: int
    # The backend's own count at that point, which gloo also raises for sends and receives.
    sequence: int
    # Whether native code has started collectives in it outside the calls that are watched.
    has_gaps: bool


class Entry(NamedTuple):
    """One call from Python, or all that native code started in one go."""

    group: int
    # Of the first of them.
    number: int
    sequence: int
    length: int
    place: int | None
    step: int
    time: float
    # None if native code started them.
    tensors: tuple[tuple[tuple[int, ...], str], ...] | None
    # Whether the rank got no further until they were done.
    blocks: bool
    # By its place in the group.
    root: int | None


class CollectiveLog:
    """Groups and places are known by their index, in the order in which they were noted."""

    def __init__(self, memory: memoryview) -> None:
        self._memory = memory
        self._words = memory[:_RING].cast("q")
        self.counts = self._words[_COUNTS:]

    @property
    def seat(self) -> tuple[int, int] | None:
        size = self._words[_WORLD_SIZE]
        return (self._words[_RANK], size) if size else None

    def take_seat(self, rank: int, world_size: int) -> None:
        self._words[_RANK], self._words[_WORLD_SIZE] = rank, world_size

    def note(self, note: GroupNote | PlaceNote) -> bool:
        """Returns whether there was room."""
        end = self._words[_NOTES_END]
        length = self._store(_NOTES + end, _MODEL, (isinstance(note, GroupNote), *note))
        self._words[_NOTES_END] = end + length
        return length > 0

    def notes(self) -> tuple[list[GroupNote], list[PlaceNote]]:
        groups, places, start = [], [], _NOTES
        while start < _NOTES + self._words[_NOTES_END] and (note := self._load(start)):
            if note[0]:
                groups.append(GroupNote(*note[1:]))
            else:
                places.append(PlaceNote(*note[1:]))
            start += _PREFIX.size + _PREFIX.unpack_from(self._memory, start)[0]
        return groups, places

    def progress(self, group: int) -> Progress:
        total, sequence, has_gaps = self._words[_GROUPS + 3 * group :][:3]
        return Progress(total, sequence, bool(has_gaps))

    def advance(self, group: int, total: int, sequence: int, *, is_gap: bool = False) -> None:
        start, words = _GROUPS + 3 * group, self._words
        words[start], words[start + 1] = total, sequence
        words[start + 2] |= is_gap

    def add(self, entry: tuple[Any, ...]) -> None:
        """The fields of an `Entry`, which itself is too slow to make at every step."""
        written = self._words[_WRITTEN]
        start = _RING + written % _CALLS * _CALL_BYTES
        if not self._store(start, start + _CALL_BYTES, entry):
            self._store(start, start + _CALL_BYTES, tuple(Entry(*entry)._replace(tensors=())))
        self._words[_WRITTEN] = written + 1

    def entries(self) -> list[Entry]:
        """Oldest first."""
        written = self._words[_WRITTEN]
        slots = (number % _CALLS for number in range(max(0, written - _CALLS), written))
        stored = (self._load(_RING + slot * _CALL_BYTES) for slot in slots)
        return [Entry(*fields) for fields in stored if fields]

    @property
    def inside(self) -> tuple[int | None, int | None]:
        """The place of the native call under way, and the group that it has to use."""
        place, group = self._words[_INSIDE], self._words[_AWAITED]
        return place - 1 if place else None, group - 1 if group else None

    def go_inside(self, place: int | None, group: int | None) -> None:
        self._words[_INSIDE] = 0 if place is None else place + 1
        self._words[_AWAITED] = 0 if group is None else group + 1
        self._words[_SINCE] = time.time_ns()

    @property
    def inside_since(self) -> float:
        return self._words[_SINCE] / 1e9

    @property
    def model(self) -> list[Weight]:
        """The last one that DDP was given."""
        return self._load(_MODEL) or []

    def set_model(self, weights: list[Weight]) -> None:
        if not self._store(_MODEL, SIZE, weights):
            self._store(_MODEL, SIZE, [])

    def _store(self, start: int, limit: int, value: Any) -> int:
        encoded = marshal.dumps(value)
        end = start + _PREFIX.size + len(encoded)
        if end > limit:
            return 0
        self._memory[start:end] = _PREFIX.pack(len(encoded), zlib.crc32(encoded)) + encoded
        return end - start

    def _load(self, start: int) -> Any:
        length, checksum = _PREFIX.unpack_from(self._memory, start)
        encoded = self._memory[start + _PREFIX.size :][:length]
        return marshal.loads(encoded) if length and zlib.crc32(encoded) == checksum else None
