"""Zips a bundle or a run with views of its own, which know what was left out."""

import os
from functools import partial
from pathlib import Path

from .._storage import archive
from .._storage.layout import INDEX, REPORT
from .._storage.ranks import run_archive
from .._storage.ranks.runs import Run
from .._storage.reader import BundleReader
from .._values.text import well_formed
from .html import render_html
from .markdown import render_markdown, render_run_markdown
from .run_page import render_run_page
from .standing import RunPage


def pack_bundle(
    reader: BundleReader, path: str | os.PathLike[str] | None, *, with_data: bool
) -> archive.Packed:
    with reader.expecting_edits():
        return archive.pack(reader, path, _bundle_views, with_data=with_data)


def pack_run(
    run: Run, source: Path, path: str | os.PathLike[str] | None, *, with_data: bool
) -> archive.Packed:
    views = partial(_bundle_views, run_page=RunPage(f"../{INDEX}", run))
    with run.first.reader.expecting_edits():
        return run_archive.pack_run(run, source, path, views, _run_views, with_data=with_data)


def _bundle_views(reader: BundleReader, run_page: RunPage | None = None) -> dict[str, str]:
    report = render_markdown(reader)
    # The page's button copies the report that lies beside it.
    reader = reader.with_manifest(reader.manifest, {REPORT: well_formed(report).encode()})
    return {INDEX: render_html(reader, run_page), REPORT: report}


def _run_views(run: Run, pages: set[str]) -> dict[str, str]:
    report = render_run_markdown(run)
    return {INDEX: render_run_page(run, above="./", pages=pages, report=report), REPORT: report}
