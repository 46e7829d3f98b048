"""`artifacts prune`: delete all but the newest bundles."""

import argparse
from pathlib import Path

from .._containment import say
from .._storage.layout import DEFAULT_DIRECTORY
from .._storage.numbering import looks_like_bundle
from .._storage.pruning import prune
from .._values.text import format_size, one_line
from ..errors import ArtifactsError, BundleError
from .arguments import add_directory
from .printing import some_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        required=True,
        type=int,
        metavar="N",
        help="how many of the newest bundles stay; a distributed run counts as one",
    )
    add_directory(parser)


def run(args: argparse.Namespace) -> int:
    if args.keep < 0:
        raise ArtifactsError(f"--keep must be 0 or more, not {args.keep}")
    directory = args.directory or Path(DEFAULT_DIRECTORY)
    if args.directory is None and not directory.exists():
        say(f"No bundles in {directory}.")
        return 0
    if looks_like_bundle(directory):
        raise BundleError(f"{one_line(directory)} is one bundle; name the directory that holds it")
    result = prune(directory, args.keep)
    for folder, reason in result.spared.items():
        say(one_line(f"Kept {folder}: {reason}."))
    if result.deleted:
        names = some_of([folder.name for folder in result.deleted], shown=10)
        say(f"Deleted {names}, which frees {format_size(result.freed_bytes)}.")
    elif not result.failed:
        say("Nothing to delete.")
    if result.failed:
        failures = [f"{folder} ({reason})" for folder, reason in result.failed.items()]
        raise BundleError(f"cannot delete {some_of(failures)}")
    return 0
