"""run-NNNN/index.html beside the bundles. Any rank may rewrite it, and none waits for another."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..._values.text import one_line, safe_file_name, well_formed
from ...errors import BundleError
from .. import journal
from ..containers import is_system_litter
from ..layout import INDEX
from ..manifest import GITIGNORE, MANIFEST
from ..numbering import numbered_bundles
from ..replacing import is_partial, replacing
from .rank_bundles import RankBundle, rank_bundles_among
from .runs import Run, group_runs, run_with

_MARK = b"# The page of a distributed run, made from the bundles beside this folder.\n*\n"
_UNFINISHED = b"""<!doctype html><meta charset="utf-8"><title>Not written yet</title>
<p>No rank has finished its export. Reload, or make this page with <code>artifacts open</code>.
"""
# Each appears or goes once, as an export gets on.
_MILESTONES = (MANIFEST, "data/failure.json", journal.JOURNAL)


def keep_page_current(bundle: RankBundle, render: Callable[[Run], str]) -> Run | None:
    """Returns the run, or None if another rank is at it and will see our bundle when it is done.

    Whoever writes looks again afterwards, so the last page written is never a stale one. The lock
    only saves a thousand ranks from each reading a thousand bundles.
    """
    directory = bundle.reader.path.parent
    lock = directory / f".run-{safe_file_name(bundle.info.id)}.lock"
    run, seen = None, None
    while seen is None or seen != _state(directory):
        with _lock_if_free(lock) as is_ours:
            if not is_ours:
                return None
            seen = _state(directory)
            run = run_with(bundle.name, rank_bundles_among(numbered_bundles(directory)))
            if run is not None:
                write_page(directory, run, render(run))
    return run


def reserve_page(bundle: RankBundle) -> Path:
    """A page that will show this rank's run, found without reading every rank's bundle."""
    directory, number = bundle.reader.path.parent, int(bundle.name)
    folders, listed = numbered_bundles(directory), set(os.listdir(directory))
    with_page = [folder for folder in reversed(folders) if f"run-{folder.name}" in listed]
    reach = 2 * (bundle.info.world_size or len(folders))
    earlier = [folder for folder in folders if 0 < number - int(folder.name) <= reach]
    others = rank_bundles_among([*with_page, *earlier])
    first = next((other for other in others if len(group_runs([other, bundle])) == 1), bundle)
    page = _claim(directory / f"run-{first.name}") / INDEX
    with suppress(FileExistsError), page.open("xb") as file:
        file.write(_UNFINISHED)
    return page


def write_page(directory: Path, run: Run, html: str) -> Path:
    folder = directory / run.name
    try:
        # A rank that could not yet see the run's first bundle made one of these, and links to it.
        later = {f"run-{bundle.name}" for bundle in run.bundles[1:]}
        others = [directory / name for name in later.intersection(os.listdir(directory))]
        for each in (_claim(folder), *filter(_is_ours, others)):
            with replacing(each / INDEX) as partial:
                partial.write_bytes(well_formed(html).encode())
    except OSError as error:
        raise BundleError(f"cannot write to {one_line(folder)} ({error.strerror})") from None
    return folder / INDEX


def _claim(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    if not _is_ours(folder):
        raise BundleError(f"{one_line(folder)} exists and is not the page of a run")
    with replacing(folder / GITIGNORE) as partial:
        partial.write_bytes(_MARK)
    return folder


def remove_page(folder: Path) -> None:
    with suppress(OSError):
        if _is_ours(folder):
            shutil.rmtree(folder)


def _is_ours(folder: Path) -> bool:
    if folder.is_symlink() or not folder.is_dir():
        return False
    listed = os.listdir(folder)
    names = {name for name in listed if not (is_partial(name) or is_system_litter(name))}
    if names and not GITIGNORE in names <= {GITIGNORE, INDEX}:
        return False
    return not names or (folder / GITIGNORE).read_bytes() == _MARK


def _state(directory: Path) -> list[tuple[object, ...]]:
    return [
        (folder.name, *(os.path.exists(folder / name) for name in _MILESTONES))
        for folder in numbered_bundles(directory)
    ]


@contextmanager
def _lock_if_free(path: Path) -> Iterator[bool]:
    """Where files cannot be locked, everybody has the lock."""
    with ExitStack() as stack:
        is_ours = True
        try:
            import fcntl

            file = stack.enter_context(open(path, "ab"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_ours = False
        except (ImportError, OSError):
            pass
        try:
            yield is_ours
        finally:
            if is_ours:
                with suppress(OSError):
                    path.unlink()
