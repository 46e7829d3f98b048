"""Keeps one thread from printing, logging and warning. The others go on as before."""

import io
import logging
import sys
import threading
import warnings
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .threads import replaced_in_this_thread


class _OneThread:
    """Stands where a warning filter has the pattern for a message."""

    def __init__(self) -> None:
        self.ident: int | None = threading.get_ident()

    def match(self, _message: object = None) -> bool:
        return threading.get_ident() == self.ident


class _Stream:
    def __init__(self, stream: Any, muted: _OneThread) -> None:
        self._stream = stream
        self._muted = muted
        self._nowhere = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._nowhere if self._muted.match() else self._stream, name)

    # Methods of our own: one that is kept, as by a progress bar, must work again afterwards.
    def write(self, text: str) -> int:
        return len(text) if self._muted.match() else int(self._stream.write(text) or 0)

    def writelines(self, lines: Iterable[str]) -> None:
        if not self._muted.match():
            self._stream.writelines(lines)

    def retire(self) -> None:
        with suppress(TypeError):  # The script may drop its stream to have it closed.
            self._stream = weakref.proxy(self._stream)

    def flush(self) -> None:
        if not self._muted.match():
            self._stream.flush()


# `print` borrows sys.stdout without a reference, so one freed under another thread is a crash.
_retired: list[_Stream] = []
_RETIRED_KEPT = 64


@contextmanager
def output_muted() -> Iterator[None]:
    thread = _OneThread()
    streams = {name: getattr(sys, name) for name in ("stdout", "stderr")}
    muted = {
        name: _Stream(stream, thread) for name, stream in streams.items() if stream is not None
    }
    vars(sys).update(muted)
    try:
        with warnings_ignored(), replaced_in_this_thread(logging.Logger, "handle", _drop):
            yield
    finally:
        thread.ident = None
        for name, stream in muted.items():
            if getattr(sys, name) is stream:
                setattr(sys, name, streams[name])
                stream.retire()
        _retired[:] = [*_retired, *muted.values()][-_RETIRED_KEPT:]


def _drop(*_: object) -> None:
    pass


@contextmanager
def warnings_ignored() -> Iterator[None]:
    """Edits the list itself: `catch_warnings` would show once more what was to be shown once."""
    thread = _OneThread()
    ignore = ("ignore", thread, Warning, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, ignore)
    try:
        yield
    finally:
        thread.ident = None
        with suppress(ValueError):
            filters.remove(ignore)
