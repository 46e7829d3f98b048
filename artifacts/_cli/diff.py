"""`artifacts diff`: what differs between two runs."""

import argparse
import json
import os
from pathlib import Path
from urllib.parse import quote

from .._compare.bundles import compare
from .._compare.changes import Diff
from .._containment import say
from .._storage.layout import INDEX
from .._storage.locate import locate
from .._storage.reader import BundleReader
from .._values.text import one_line
from ..errors import ArtifactsError
from .printing import emit, note_edits, say_warnings

DIFFERENT = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 if the runs are alike, and 1 if they differ."
    kinds = "a bundle folder, a zip, a number, or an output directory for its newest bundle"
    parser.add_argument("a", metavar="A", help=f"the good run: {kinds}")
    parser.add_argument("b", metavar="B", help="the bad run")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the differences as JSON")
    form.add_argument("--html", metavar="FILE", type=Path, help="write them as one offline page")


def run(args: argparse.Namespace) -> int:
    a, b = locate(args.a), locate(args.b)
    result = compare(a, b)
    for reader in (a, b):
        note_edits(reader)
        say_warnings(reader, named=True)
    if args.html is not None:
        _write_page(result, args.html, a, b)
        say(one_line(f"artifacts: {result.verdict.lower()}; wrote {args.html}"))
    else:
        emit(json.dumps(result.to_dict(), indent=2) if args.json else str(result))
    return DIFFERENT if result else 0


def _write_page(result: Diff, path: Path, a: BundleReader, b: BundleReader) -> None:
    from .._report.diff_page import is_diff_page, render_diff

    try:
        if path.is_file() and path.stat().st_size and not is_diff_page(path):
            raise ArtifactsError(
                f"{one_line(path)} exists and is not an earlier diff page; choose another name"
            )
        path.write_bytes(render_diff(result, (_link(a, path), _link(b, path))).encode())
    except OSError as error:
        raise ArtifactsError(f"cannot write {one_line(path)}: {error.strerror}") from None


def _link(reader: BundleReader, page: Path) -> str | None:
    """To the bundle's report. It is relative, so that it names no more folders than it must."""
    if reader.is_zip or not reader.has(INDEX) or reader.is_damaged(INDEX):
        return None
    report = (reader.path / INDEX).resolve()
    try:
        return quote(os.fsencode(Path(os.path.relpath(report, page.resolve().parent)).as_posix()))
    except ValueError:  # They are on different drives.
        return report.as_uri()
