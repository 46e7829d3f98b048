"""Keeps our own faults away from the user's run, and loud in our tests."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

STRICT_VARIABLE = "ARTIFACTS_STRICT"


class Unavailable(Exception):
    """Work that cannot be done for an expected reason; the message is that reason."""


def is_strict() -> bool:
    return os.environ.get(STRICT_VARIABLE) == "1"


def describe(error: BaseException) -> str:
    """The error's type and first line, even if its `__str__` raises."""
    try:
        first_line = str(error).strip().partition("\n")[0]
    except Exception:
        first_line = ""
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


@contextmanager
def contained(on_error: Callable[[str], object] | None = None) -> Iterator[None]:
    """Swallow a fault of ours and pass its description on; under ARTIFACTS_STRICT=1, raise it."""
    try:
        yield
    except Exception as error:
        if is_strict():
            raise
        if on_error is not None:
            on_error(describe(error))


@contextmanager
def environment_preserved() -> Iterator[None]:
    saved = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - saved.keys():
            del os.environ[name]
        os.environ.update({name: old for name, old in saved.items() if os.environ.get(name) != old})


def say(message: str) -> None:
    """Print one of our own messages. A closed or broken stderr is not worth a second error."""
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            print(message, file=sys.stderr, flush=True)
