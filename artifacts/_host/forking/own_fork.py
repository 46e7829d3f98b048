"""Tells our own forks from the run's, for the handlers that hear of both."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_forking_threads: set[int] = set()
_sink: int | None = None


@contextmanager
def making() -> Iterator[None]:
    _forking_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _forking_threads.discard(threading.get_ident())


def is_being_made() -> bool:
    return threading.get_ident() in _forking_threads


def enter_child(sink: int) -> None:
    global _sink
    _sink = sink


def is_this_process() -> bool:
    return _sink is not None


def sink() -> int | None:
    """In our child, the file that takes what is written to the parent's streams and logs."""
    return _sink
