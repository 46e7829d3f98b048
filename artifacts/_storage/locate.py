"""From what a user typed to a bundle."""

import os
import re
from pathlib import Path

from .._values.text import one_line
from ..errors import BundleError
from .layout import DEFAULT_DIRECTORY
from .numbering import folder_name, holds_other_names, looks_like_bundle, numbered_bundles
from .ranks.gathering import gather
from .ranks.rank_bundles import RankBundle, rank_bundles_among
from .ranks.runs import Run, run_with
from .reader import BundleReader

BUNDLE_HELP = (
    "a bundle folder, a zip, a number, or an output directory for its newest bundle or "
    f"distributed run (default: {DEFAULT_DIRECTORY})"
)
_RUN_FOLDER = re.compile(r"run-([0-9]+)")

Target = str | int | os.PathLike[str] | None


def locate(target: Target = None) -> BundleReader:
    """Open a bundle folder, a zip, a number under .artifacts, or an output directory's newest.

    Of a distributed run, that is the rank that failed first.
    """
    return locate_with_run(target)[0]


def locate_with_run(target: Target = None) -> tuple[BundleReader, Run | None]:
    """Also the run, if `target` stands for a whole distributed run and not one of its bundles."""
    path = _as_path(DEFAULT_DIRECTORY if target is None else target)
    if not os.path.isdir(path) or looks_like_bundle(path):
        reader = BundleReader.open(path)
        zipped = reader.bundles_in_zip() if RankBundle.of(reader) and reader.folder_name else []
        run = run_with(reader.folder_name, filter(None, map(RankBundle.of, zipped)))
    else:
        reader, run = _in_directory(path)
    return (reader, None) if run is None or run.is_one_process else (run.first.reader, run)


def _in_directory(directory: Path) -> tuple[BundleReader, Run | None]:
    """Other nodes' outputs are looked for inside it only if it lacks ranks of its own."""
    if not bundles_in(directory) and (gathered := gather(directory)):
        return gathered.first.reader, gathered
    reader = BundleReader.open(_newest(directory))
    newest = RankBundle.of(reader)
    beside = bundles_in(reader.path.parent) if newest else []
    run = run_with(reader.folder_name, rank_bundles_among(beside))
    if run is not None and run.first_round.missing and holds_other_names(reader.path.parent):
        gathered = gather(reader.path.parent, including=newest)
        if gathered is not None and len(gathered.bundles) > len(run.bundles):
            run = gathered
    return reader, run


def _newest(directory: Path) -> Path:
    """For the folder of a run's page, the bundle that it is named after."""
    if bundles := bundles_in(directory):
        return bundles[-1]
    if first := first_bundle_of(directory):
        return first
    raise BundleError(f"no bundle in {one_line(directory)}: `artifacts run SCRIPT` exports one")


def first_bundle_of(run_folder: Path) -> Path | None:
    """None if it is not the folder of a run's page."""
    named = _RUN_FOLDER.fullmatch(run_folder.name)
    if named and looks_like_bundle(first := run_folder.with_name(named[1])):
        return None if bundles_in(run_folder) else first
    return None


def bundles_in(directory: Path) -> list[Path]:
    """Oldest first."""
    try:
        return numbered_bundles(directory)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise BundleError(f"no bundles in {one_line(directory)}: {reason}") from None


def _as_path(target: str | int | os.PathLike[str]) -> Path:
    if isinstance(target, int):
        return Path(DEFAULT_DIRECTORY, folder_name(target))
    if not isinstance(target, str | os.PathLike):
        raise BundleError(f"expected a bundle's path or number, not {type(target).__name__}")
    text = os.fspath(target)
    if text.isascii() and text.isdigit() and len(text) < 10:
        numbered = Path(DEFAULT_DIRECTORY, folder_name(int(text)))
        # A folder of that name in the working directory wins only if it is a bundle.
        if not looks_like_bundle(Path(text)) and (numbered.exists() or not os.path.exists(text)):
            return numbered
    return Path(os.path.expanduser(text))
