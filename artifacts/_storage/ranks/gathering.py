"""Joins the output directories and zips of several nodes, copied into one folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ...errors import BundleError
from ..layout import INDEX
from ..numbering import looks_like_bundle
from ..reader import BundleReader
from .rank_bundles import RankBundle
from .runs import Run, group_runs

# Enough for FOLDER/node1/.artifacts/0001.
_DEPTH = 3
# Keeps a mistyped target, such as a dataset's folder, quick to refuse.
_MOST_ENTRIES = 50_000


def gather(folder: Path, including: RankBundle | None = None) -> Run | None:
    """The newest run among all bundles below `folder`, or the one that has this rank's."""
    unreadable: list[str] = []
    found = [bundle for path in _candidates(folder) for bundle in _read(path, folder, unreadable)]
    # A node's zip may lie beside its folders. The fuller copy comes first.
    found.sort(key=lambda bundle: (bundle.reader.is_zip, bundle.reader.is_omitted(INDEX)))
    distinct = {_export_of(bundle): bundle for bundle in reversed(found)}
    if not distinct:
        return None
    newest = max(distinct.values(), key=lambda bundle: bundle.info.time)
    wanted = distinct.get(_export_of(including or newest))
    run = next((run for run in group_runs(distinct.values()) if wanted in run.bundles), None)
    if run is not None:
        run.gathered_in = folder
        run.first.reader.warnings += unreadable if run.first_round.missing else []
    return run


def _export_of(bundle: RankBundle) -> tuple[object, ...]:
    info = bundle.info
    return info.id, info.process, bundle.rank, info.time, bundle.reader.manifest["time"]


def _candidates(folder: Path) -> Iterator[Path]:
    """Bundles' folders and zips, the shallowest first."""
    level, room = [folder], _MOST_ENTRIES
    for _ in range(_DEPTH):
        entries = list(islice((entry for above in level for entry in _entries(above)), room))
        level, room = [], room - len(entries)
        for path in sorted(entries):
            if path.suffix == ".zip" or looks_like_bundle(path):
                yield path
            else:
                level.append(path)


def _entries(folder: Path) -> Iterator[Path]:
    try:
        with os.scandir(folder) as entries:
            for entry in islice(entries, _MOST_ENTRIES):
                if entry.name.endswith(".zip") or entry.is_dir():
                    yield folder / entry.name
    except OSError:
        return


def _read(path: Path, folder: Path, unreadable: list[str]) -> Iterator[RankBundle]:
    try:
        opened = BundleReader.open(path)
    except BundleError as error:
        unreadable.append(str(error))
        return
    place = path.relative_to(folder).as_posix()
    for reader in opened.bundles_in_zip() or [opened]:
        if bundle := RankBundle.of(reader):
            is_inside = reader.is_zip and reader.folder_name
            bundle.name = f"{place}/{reader.folder_name}" if is_inside else place
            yield bundle
