"""Borrows a signal for a while."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_SIGACTION_BYTES = 512  # More than any platform's `struct sigaction`.

try:
    import ctypes

    _sigaction = ctypes.CDLL(None).sigaction
except (ImportError, OSError, TypeError, AttributeError):  # No ctypes, or no POSIX.
    _sigaction = None  # type: ignore[assignment]


@contextmanager
def handled_by(number: int, handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """For the main thread. A handler that somebody else sets meanwhile stays."""
    # `signal.getsignal` does not see handlers set from C, such as faulthandler's.
    action = None if _sigaction is None else ctypes.create_string_buffer(_SIGACTION_BYTES)
    is_saved = action is not None and _sigaction(number, None, action) == 0
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        if signal.getsignal(number) is handler:
            signal.signal(number, previous)
            if is_saved:
                _sigaction(number, action, None)
