"""run-NNNN/index.html beside the bundles. Any rank may rewrite it, and none waits for another."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..._values.text import one_line, safe_file_name, well_formed
from ...errors import BundleError
from .. import journal
from ..containers import is_system_litter
from ..layout import INDEX
from ..manifest import GITIGNORE, MANIFEST
from ..numbering import numbered_bundles, numbered_names
from ..replacing import is_partial, replacing
from .neighbours import likely_peers
from .rank_bundles import RankBundle, rank_bundles_among
from .runs import Run, group_runs, run_with

_MARK = b"# The page of a distributed run, made from the bundles beside this folder.\n*\n"
_UNFINISHED = b"""<!doctype html><meta charset="utf-8"><title>Not written yet</title>
<p>No rank has finished its export. Reload, or make this page with <code>artifacts open</code>.
"""
_NEWEST_PAGES = 8
_STALE_LOCK_SECONDS = 60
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
    directory = bundle.reader.path.parent
    pages = {name.removeprefix("run-") for name in os.listdir(directory) if name.startswith("run-")}
    with_page = [directory / name for name in numbered_names(directory) if name in pages]
    earlier = [folder for folder in likely_peers(bundle) if int(folder.name) < int(bundle.name)]
    others = rank_bundles_among([*reversed(with_page[-_NEWEST_PAGES:]), *earlier])
    first = next((other for other in others if len(group_runs([other, bundle])) == 1), bundle)
    page = _claim(directory / f"run-{first.name}") / INDEX
    with suppress(FileExistsError), page.open("xb") as file:
        file.write(_UNFINISHED)
    return page


def write_page(directory: Path, run: Run, html: str) -> Path:
    """Of a gathered run, `directory` is one node's."""
    here = (bundle.reader for bundle in run.bundles if bundle.reader.path.parent == directory)
    folder, *later = (directory / f"run-{reader.folder_name}" for reader in here)
    try:
        # A rank that could not yet see the run's first bundle made one of these, and links to it.
        listed = set(os.listdir(directory))
        others = [other for other in later if other.name in listed]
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


def _take(path: Path) -> bool:
    """A lock for file systems that have none. Its holder may have been killed."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        with suppress(OSError):
            return time.time() - path.stat().st_mtime > _STALE_LOCK_SECONDS
    except OSError:
        pass
    return True


@contextmanager
def _lock_if_free(path: Path) -> Iterator[bool]:
    with ExitStack() as stack:
        is_ours = True
        try:
            import fcntl

            file = stack.enter_context(open(path, "ab"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_ours = False
        except (ImportError, OSError):
            stack.close()
            with suppress(OSError):
                path.unlink()
            path = path.with_suffix(".taken")
            is_ours = _take(path)
        try:
            yield is_ours
        finally:
            if is_ours:
                with suppress(OSError):
                    path.unlink()
