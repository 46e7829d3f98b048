"""The last lines in the terminal, after a launcher's own page of errors: what failed, and why."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ..._export.ranks.peers import update_run_page
from ..._report.terminal import render_notice, render_run_notice
from ..._storage.layout import INDEX
from ..._storage.numbering import numbered_bundles
from ..._storage.ranks.rank_bundles import RankBundle, rank_bundles_among
from ..._storage.ranks.runs import run_with
from ..._storage.reader import BundleReader
from ..._values.text import one_line
from ...errors import BundleError

_MOST_NAMED = 8


def closing_notice(bundles: list[Path]) -> str | None:
    """Of the latest failure, as `artifacts show` is."""
    failures = _failures_among(bundles)
    if not failures:
        return None
    last, told = failures[-1], {failures[-1].folder_name}
    notice = render_notice(last)
    rank = RankBundle.of(last)
    if rank is not None and rank.info.world_size != 1:
        directory = last.path.parent
        run = update_run_page(rank)
        run = run or run_with(rank.name, rank_bundles_among(numbered_bundles(directory)))
        if run is not None:
            page = directory / run.name / INDEX
            notice = render_run_notice(run, page if page.exists() else None)
            told.update(bundle.name for bundle in run.bundles)
    if earlier := [reader.folder_name for reader in failures if reader.folder_name not in told]:
        names = ", ".join(earlier[-_MOST_NAMED:]) + (" and more" * (len(earlier) > _MOST_NAMED))
        notice = one_line(f"artifacts: earlier failures of this command: {names}") + "\n" + notice
    return notice.rstrip("\n")


def _failures_among(bundles: list[Path]) -> list[BundleReader]:
    readers = []
    for path in sorted(set(bundles), key=lambda path: (len(path.name), path.name)):
        with suppress(BundleError):  # It has moved, or was deleted.
            readers.append(BundleReader.open(path))
    return [reader for reader in readers if reader.data("failure") is not None]
