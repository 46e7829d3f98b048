"""Output of the verbs that read bundles."""

import sys

from .._containment import say
from .._storage.reader import BundleReader
from .._values.names import one_line, printable


def emit(text: str) -> None:
    """Print a bundle's text with its control characters disarmed, whatever stdout's encoding."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    text = printable(text).encode(encoding, errors="backslashreplace").decode(encoding)
    print(text.rstrip("\n"), flush=True)


def say_warnings(reader: BundleReader) -> None:
    for warning in reader.warnings:
        say(f"artifacts: warning: {one_line(warning)}")


def some_of(names: list[str], shown: int = 4) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return one_line(", ".join(names[:shown]) + more)
