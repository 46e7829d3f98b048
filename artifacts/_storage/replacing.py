"""Replaces a file whole, so that no reader sees half of it and no two writers mix."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX, _SUFFIX = ".artifacts-", ".partial"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Gives a path to write to. It takes the target's place if the block ends without an error."""
    partial = target.with_name(f"{_PREFIX}{os.urandom(8).hex()}{_SUFFIX}")
    try:
        yield partial
        os.replace(partial, target)
    finally:
        with suppress(OSError):
            partial.unlink()


def is_partial(name: str) -> bool:
    return name.startswith(_PREFIX) and name.endswith(_SUFFIX)
