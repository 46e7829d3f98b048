"""artifacts verify (LOCK | BUNDLE) [--config FILE] [--dataset PATH]"""

import argparse
import os
import zipfile
from pathlib import Path

from .._host.user_files import find_project_root, working_directory
from .._lock.lock import ExperimentLock, lock_of
from .._lock.sources import fingerprints
from .._lock.verification import Subjects, verify
from .._storage.locate import locate
from .._storage.reader import BundleReader
from .printing import note_edits, say_warnings

MISMATCH = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="LOCK | BUNDLE",
        help="a lock file; or a bundle's folder, zip or number, or an output directory",
    )
    parser.add_argument("--config", metavar="FILE", type=Path, help="check this config file too")
    parser.add_argument("--dataset", metavar="PATH", type=Path, help="check this dataset too")


def run(args: argparse.Namespace) -> int:
    root, settings = find_project_root(), None
    if _is_lock(args.target):
        lock = ExperimentLock.load(args.target)
    else:
        reader = locate(args.target)
        lock = lock_of(reader)
        root = _project_of(reader, lock, root)
        settings = (reader.data("config") or {}).get("config")
        note_edits(reader)
        say_warnings(reader)
    recorded = settings if isinstance(settings, dict | list) else None
    subjects = Subjects(config=args.config, dataset=args.dataset, recorded_settings=recorded)
    result = verify(lock, subjects, root, is_the_run=False)
    print(result)
    return 0 if result.passed else MISMATCH


def _is_lock(target: str) -> bool:
    if os.path.isdir(target) or target.lower().endswith(".zip"):
        return False
    if not os.path.isfile(target):
        return target.lower().endswith((".yaml", ".yml", ".lock")) or os.path.exists(target)
    return not zipfile.is_zipfile(target)


def _project_of(reader: BundleReader, lock: ExperimentLock, here: Path) -> Path:
    """The project around us, unless the run's lay elsewhere: a script can be run from outside."""
    recorded = reader.data("lock") or {}
    cwd, root = (_existing_folder(recorded.get(name)) for name in ("cwd", "project_root"))
    is_where_it_ran = cwd is not None and str(cwd) == working_directory()
    is_no_copy = lock.git_commit is None and not fingerprints(here, lock.sources)
    return root if root is not None and (is_where_it_ran or is_no_copy) else here


def _existing_folder(recorded: object) -> Path | None:
    if not isinstance(recorded, str) or "\0" in recorded:
        return None
    folder = os.path.expanduser(recorded)
    return Path(os.path.realpath(folder)) if os.path.isdir(folder) else None
