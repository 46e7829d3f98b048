"""The end of the run's output."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from .._containment import Unavailable

KEPT_CHARACTERS = 200_000
# More is held than is kept, so that a secret at the cut is still whole when it is redacted.
HELD_BYTES = KEPT_CHARACTERS + 64_000


class Tail:
    """The last bytes of a stream. It takes no lock, since signal handlers print too."""

    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._dropped = False

    def add(self, chunk: bytes) -> None:
        if not chunk:
            return
        if len(chunk) > HELD_BYTES:
            chunk, self._dropped = chunk[-HELD_BYTES:], True
        self._chunks.append(chunk)
        self._size += len(chunk)
        with suppress(IndexError):
            while self._size - len(self._chunks[0]) >= HELD_BYTES:
                self._size -= len(self._chunks.popleft())
                self._dropped = True

    def read(self) -> tuple[bytes, bool]:
        """What is held, and whether anything came before it."""
        return b"".join(self._chunks.copy()), self._dropped


class Keeper(Protocol):
    def add(self, chunk: bytes) -> None: ...


class _Tap:
    """Shadows one stream's `write`. The stream keeps its identity, so older log handlers count."""

    def __init__(self, stream: Any, tail: Keeper) -> None:
        self._stream = stream
        self._tail: Keeper | None = tail
        self._shadowed = vars(stream).get("write")
        self._write = stream.write
        stream.write = self

    def __call__(self, text: Any, *args: Any, **kwargs: Any) -> Any:
        written = self._write(text, *args, **kwargs)
        if self._tail is not None and isinstance(text, str):
            self._tail.add(text[-HELD_BYTES - 1 :].encode("utf-8", "replace"))
        return written

    def remove(self) -> None:
        self._tail = None
        if vars(self._stream).get("write") is not self:
            return  # Somebody wrapped us, and still calls us.
        if self._shadowed is None:
            del self._stream.write
        else:
            self._stream.write = self._shadowed


# Gives the output's end, and whether more came before it.
Source = Callable[[], tuple[bytes, bool]]

_supervised: Source | None = None
_tail: Tail | None = None
_taps: list[_Tap] = []


def read_from(source: Source | None) -> Source | None:
    """Take the output from a source that also sees C code and children; returns the one before."""
    global _supervised
    earlier, _supervised = _supervised, source
    return earlier


def start_keeping() -> None:
    global _tail
    if _supervised is not None or _tail is not None:
        return
    _tail = Tail()
    copy_writes([sys.stdout, sys.stderr], _tail)


def copy_writes(streams: list[Any], keeper: Keeper) -> None:
    """Until `stop_keeping`."""
    for stream in streams:
        # A stream may be None or take no attributes; its output is then not kept.
        with suppress(AttributeError, TypeError):
            if not isinstance(stream.write, _Tap) or stream.write._tail is None:
                _taps.append(_Tap(stream, keeper))


def stop_keeping() -> None:
    global _tail
    _tail = None
    while _taps:
        _taps.pop().remove()


def read_kept() -> tuple[bytes, bool]:
    """The output's end, and whether more came before it."""
    if _supervised is not None:
        return _supervised()
    if _tail is None:
        raise Unavailable("output is kept under `artifacts run`, `with` and install()")
    return _tail.read()
