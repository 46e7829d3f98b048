"""The end of the run's output."""

from __future__ import annotations

import re
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._containment import Unavailable
from .._values.names import as_displayed
from .scene import Captured, Scene

KEPT_CHARACTERS = 200_000
# More is held than is kept, so that a secret at the cut is still whole when it is redacted.
HELD_BYTES = KEPT_CHARACTERS + 64_000

# A slow export reports its progress before it has come to this section.
_OWN_PROGRESS = re.compile(r"^artifacts: writing a bundle \(Ctrl-C stops it\).*\n", re.MULTILINE)
_OTHER_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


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


class _Tap:
    """Shadows one stream's `write`. The stream keeps its identity, so older log handlers count."""

    def __init__(self, stream: Any, tail: Tail) -> None:
        self._stream = stream
        self._tail: Tail | None = tail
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
    for stream in (sys.stdout, sys.stderr):
        # A stream may be None or take no attributes; its output is then not kept.
        with suppress(AttributeError, TypeError):
            if not isinstance(stream.write, _Tap) or stream.write._tail is None:
                _taps.append(_Tap(stream, _tail))


def stop_keeping() -> None:
    global _tail
    _tail = None
    while _taps:
        _taps.pop().remove()


def as_shown(output: bytes) -> str:
    """Roughly what a terminal would show, less our own progress."""
    text = as_displayed(output.decode("utf-8", "replace"))
    return _OWN_PROGRESS.sub("", _OTHER_CONTROLS.sub("", text))


def capture(scene: Scene) -> Captured:
    if _supervised is not None:
        output, truncated = _supervised()
    elif _tail is not None:
        output, truncated = _tail.read()
    else:
        raise Unavailable("output is kept under `artifacts run`, `with` and install()")
    text = scene.redactor.text(as_shown(output))
    if truncated or len(text) > KEPT_CHARACTERS:
        truncated = True
        text = text[-KEPT_CHARACTERS:]
        text = text.partition("\n")[2] or text
    return Captured({"truncated": truncated}, {"output.log": text})
