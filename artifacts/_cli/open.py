"""`artifacts open`: a bundle's report in the browser."""

import argparse
import shutil
import tempfile
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._containment import say
from .._storage.layout import INDEX
from .._storage.locate import BUNDLE_HELP, locate_with_run
from .._storage.ranks.runs import Run
from .._storage.reader import BundleReader
from .._values.text import one_line
from ..errors import BundleError
from .printing import emit, say_warnings
from .whole_run import refresh_page


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", nargs="?", metavar="BUNDLE", help=BUNDLE_HELP)


def run(args: argparse.Namespace) -> int:
    reader, whole = locate_with_run(args.bundle)
    if whole is not None:
        page = (refresh_page(whole) or _rebuild_run(whole)).resolve()
    elif not reader.is_zip and reader.has(INDEX) and not reader.is_damaged(INDEX):
        page = reader.path.resolve() / INDEX
    else:
        page = _rebuild_page(reader)
    say_warnings(reader)
    emit(one_line(page))
    try:
        opened = webbrowser.open(page.as_uri())
    except webbrowser.Error:
        opened = False
    if not opened:
        say(f"No browser could be started. Open {one_line(page)} in one yourself.")
    return 0


def _rebuild_page(reader: BundleReader) -> Path:
    with _lasting_folder() as folder:
        _unpack(reader, folder)
    return folder / INDEX


def _rebuild_run(whole: Run) -> Path:
    from .._report.run_page import render_run_page
    from .._storage.ranks.run_archive import shown_in_full

    bundles = shown_in_full(whole)
    with _lasting_folder() as folder:
        for bundle in bundles:
            (folder / bundle.flat_name).mkdir()
            _unpack(bundle.reader, folder / bundle.flat_name, whole)
        html = render_run_page(whole, above="./", pages={bundle.flat_name for bundle in bundles})
        (folder / INDEX).write_text(html, encoding="utf-8", errors="replace")
    return folder / INDEX


def _unpack(reader: BundleReader, folder: Path, whole: Run | None = None) -> None:
    """The page is made from the data, as a stranger's own could hold any script."""
    from .._report.html import render_html
    from .._report.standing import RunPage

    reader.extract(folder)
    with reader.expecting_edits():
        html = render_html(reader, RunPage(f"../{INDEX}", whole) if whole else None)
    (folder / INDEX).write_text(html, encoding="utf-8", errors="replace")


@contextmanager
def _lasting_folder() -> Iterator[Path]:
    """It is left in place: the browser reads it after we have gone."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="artifacts-open-"))
        try:
            yield folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError as error:
        raise BundleError(f"cannot write to a temporary directory ({error.strerror})") from None
