"""Output of the verbs that read bundles."""

import sys
from io import TextIOWrapper

from .._containment import say
from .._storage.reader import BundleReader
from .._values.text import one_line, printable


def emit(text: str) -> None:
    """Print a bundle's text with its control characters disarmed, whatever stdout's encoding."""
    if isinstance(sys.stdout, TextIOWrapper):  # None once it is closed.
        sys.stdout.reconfigure(errors="backslashreplace")
    print(printable(text).rstrip("\n"), flush=True)


def note_edits(reader: BundleReader) -> None:
    """Add a warning for edited files. Tensor files can be huge, and nothing shown is from them."""
    if damaged := reader.damaged_files(tensor_data=False):
        reader.warnings.append(f"changed or missing since the export: {some_of(damaged)}")


def say_warnings(reader: BundleReader, *, named: bool = False) -> None:
    name = f"{reader.path}: " if named else ""
    for warning in reader.warnings:
        say(f"artifacts: warning: {one_line(name + warning)}")


def some_of(names: list[str], shown: int = 4) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return one_line(", ".join(names[:shown]) + more)
