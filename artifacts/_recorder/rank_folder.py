"""Where the ranks of a checked run leave files for each other. The collectors know, and say."""

from collections.abc import Callable
from pathlib import Path

find: Callable[[], Path | None] | None = None
