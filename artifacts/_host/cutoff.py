"""Lets an export end long work early, at a moment that is not known when the work begins."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._containment import Unavailable

# How often work that only waits should call `check`.
POLL_SECONDS = 0.1

_reasons: list[Callable[[], str | None]] = []


@contextmanager
def when(reason: Callable[[], str | None]) -> Iterator[None]:
    """In the block, `check` raises as soon as `reason` gives one."""
    _reasons.append(reason)
    try:
        yield
    finally:
        _reasons.remove(reason)


def check() -> None:
    """For work that grows with the model or waits for another process. Raises Unavailable."""
    for reason in _reasons:
        if why := reason():
            raise Unavailable(why)
