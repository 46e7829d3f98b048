"""Deletes old bundles, and nothing else."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import BundleError
from . import journal
from .containers import is_system_litter
from .locate import bundles_in
from .manifest import GITIGNORE, MANIFEST, PRODUCER
from .ranks.rank_bundles import RankBundle
from .ranks.run_folder import remove_page
from .ranks.runs import group_runs
from .reader import BundleReader


@dataclass
class Pruned:
    deleted: list[Path] = field(default_factory=list)
    freed_bytes: int = 0
    # Old enough to go, but still there: folder -> reason.
    spared: dict[Path, str] = field(default_factory=dict)
    failed: dict[Path, str] = field(default_factory=dict)


def prune(directory: Path, keep: int) -> Pruned:
    """A distributed run counts as one, and stays or goes whole."""
    result = Pruned()
    units = _units([reader for reader in map(_open_ours, bundles_in(directory)) if reader])
    for readers in units[: max(len(units) - keep, 0)]:
        reader = readers[0]
        try:
            reasons = {}
            for reader in readers:
                if reason := _reason_to_spare(reader):
                    reasons[reader.path] = reason + (", so its run stays" if readers[1:] else "")
            result.spared.update(reasons)
            if reasons:
                continue
            for reader in readers:
                remove_page(directory / f"run-{reader.path.name}")
                result.freed_bytes += _delete(reader)
                result.deleted.append(reader.path)
        except (OSError, BundleError) as error:
            # Another prune may have been quicker.
            if reader.path.exists():
                result.failed[reader.path] = getattr(error, "strerror", None) or str(error)
    return result


def _units(readers: list[BundleReader]) -> list[list[BundleReader]]:
    """Runs and single bundles, in the order of their newest bundle."""
    runs = group_runs(filter(None, map(RankBundle.of, readers)))
    units = [[bundle.reader for bundle in run.bundles] for run in runs]
    in_runs = {reader for unit in units for reader in unit}
    units += [[reader] for reader in readers if reader not in in_runs]
    return sorted(units, key=lambda unit: int(unit[-1].path.name))


def _open_ours(folder: Path) -> BundleReader | None:
    if folder.is_symlink():
        return None
    try:
        reader = BundleReader.open(folder)
    except BundleError:
        return None
    return reader if reader.manifest["producer"]["name"] == PRODUCER else None


def _reason_to_spare(reader: BundleReader) -> str | None:
    if journal.is_being_written(reader.path):
        return "it is still being written"
    if foreign := reader.unlisted_files():
        return f"it holds {foreign[0]}, which is not ours"
    for name in reader.damaged_files():
        if os.path.lexists(reader.path / name):
            return f"{name} was changed after the export"
    return None


def _delete(reader: BundleReader) -> int:
    """File by file, so that one added meanwhile survives; the manifest last, so that we can go on
    after an interruption."""
    root, freed = reader.path, 0
    last = (GITIGNORE, journal.JOURNAL, MANIFEST)
    ours = {*reader.manifest["files"], *journal.SCRATCH}
    for parent, folders, files in os.walk(root, topdown=False):
        for path in (Path(parent, name) for name in files):
            name = path.relative_to(root).as_posix()
            if name not in last and (name in ours or is_system_litter(name)):
                freed += path.lstat().st_size
                path.unlink()
        for folder in folders:
            Path(parent, folder).rmdir()
    for name in last:
        (root / name).unlink(missing_ok=True)
    root.rmdir()
    return freed
