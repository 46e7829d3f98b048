"""Arguments that several verbs share."""

import argparse
from pathlib import Path

from .._storage.layout import DEFAULT_DIRECTORY


def add_directory(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory",
        nargs="?",
        type=Path,
        metavar="DIR",
        help=f"an output directory (default: {DEFAULT_DIRECTORY})",
    )
