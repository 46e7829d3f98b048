"""Zips a bundle or a run with views of its own, which know what was left out."""

import os
from pathlib import Path

from .._storage import archive
from .._storage.layout import INDEX, REPORT
from .._storage.ranks import run_archive
from .._storage.ranks.runs import Run
from .._storage.reader import BundleReader
from .html import render_html
from .markdown import render_markdown, render_run_markdown
from .run_page import render_run_page


def pack_bundle(
    reader: BundleReader, path: str | os.PathLike[str] | None, *, with_data: bool
) -> archive.Packed:
    with reader.expecting_edits():
        return archive.pack(reader, path, _bundle_views, with_data=with_data)


def pack_run(
    run: Run, source: Path, path: str | os.PathLike[str] | None, *, with_data: bool
) -> archive.Packed:
    with run.first.reader.expecting_edits():
        return run_archive.pack_run(
            run, source, path, _bundle_views, _run_views, with_data=with_data
        )


def _bundle_views(reader: BundleReader) -> dict[str, str]:
    return {INDEX: render_html(reader), REPORT: render_markdown(reader)}


def _run_views(run: Run, pages: set[str]) -> dict[str, str]:
    return {INDEX: render_run_page(run, above="./", pages=pages), REPORT: render_run_markdown(run)}
