"""artifacts lock [-o FILE] [--config FILE] [--dataset PATH]"""

import argparse
import os
from pathlib import Path

from .._containment import say
from .._host.fingerprints import is_lock_file
from .._host.user_files import find_project_root
from .._lock.lock import ExperimentLock
from .._lock.verification import violated_requirements
from .._values.text import printable
from ..errors import LockError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        default=Path("lock.yaml"),
        help="where to write it; an earlier lock there is replaced (default: lock.yaml)",
    )
    parser.add_argument("--config", metavar="FILE", type=Path, help="a config file to checksum")
    parser.add_argument("--dataset", metavar="PATH", type=Path, help="a file or folder to checksum")


def run(args: argparse.Namespace) -> int:
    if _holds_something_else(args.output):
        raise LockError(f"{args.output} exists and is not a lock file; choose another with -o")
    root = find_project_root()
    name = root.name or "experiment"
    ExperimentLock.capture(name, config=args.config, dataset=args.dataset).save(args.output)
    for violation in violated_requirements(root):
        say(f"artifacts: {printable(violation)}")
    say(f"artifacts: wrote {printable(str(args.output))}")
    return 0


def _holds_something_else(path: Path) -> bool:
    if not os.path.isfile(path) or not os.path.getsize(path):
        return False
    try:
        ExperimentLock.load(path)
    except LockError:
        return not is_lock_file(path)
    return False
