"""artifacts verify (LOCK | BUNDLE) [--config FILE] [--dataset PATH]"""

import argparse
import os
import zipfile
from pathlib import Path, PurePath
from typing import Any

from .._host.user_files import find_project_root, working_directory
from .._lock.lock import ExperimentLock, lock_of
from .._lock.sources import fingerprints
from .._lock.verification import Subjects, verify
from .._records.config import Config
from .._records.lock import Lock
from .._storage.bundle_data import BundleData
from .._storage.locate import locate
from .printing import emit, note_edits, say_warnings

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
        bundle = BundleData(reader)
        root = _project_of(bundle.lock or Lock(), lock, root)
        settings = _settings_for(args.config, bundle.config) if bundle.config else None
        note_edits(reader)
        say_warnings(reader)
    recorded = settings if isinstance(settings, dict | list) else None
    subjects = Subjects(config=args.config, dataset=args.dataset, recorded_settings=recorded)
    result = verify(lock, subjects, root, is_the_run=False)
    emit(str(result))
    return 0 if result.passed else MISMATCH


def _settings_for(file: Path | None, config: Config) -> Any:
    """Of a run with several sources, the file of that name, else its first file."""
    files = [(source.name, part) for source, part in config.by_source() if source.kind == "file"]
    if file is None or not files:
        return config.config
    return min(files, key=lambda entry: PurePath(entry[0]).name != file.name)[1]


def _is_lock(target: str) -> bool:
    if os.path.isdir(target) or target.lower().endswith(".zip"):
        return False
    if not os.path.isfile(target):
        return target.lower().endswith((".yaml", ".yml", ".lock")) or os.path.exists(target)
    return not zipfile.is_zipfile(target)


def _project_of(recorded: Lock, lock: ExperimentLock, here: Path) -> Path:
    """The project around us, unless the run's lay elsewhere: a script can be run from outside."""
    cwd, root = _existing_folder(recorded.cwd), _existing_folder(recorded.project_root)
    is_where_it_ran = cwd is not None and str(cwd) == working_directory()
    is_no_copy = lock.git_commit is None and not fingerprints(here, lock.sources)
    return root if root is not None and (is_where_it_ran or is_no_copy) else here


def _existing_folder(recorded: str | None) -> Path | None:
    if recorded is None or "\0" in recorded:
        return None
    folder = os.path.expanduser(recorded)
    return Path(os.path.realpath(folder)) if os.path.isdir(folder) else None
