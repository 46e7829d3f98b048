"""`artifacts open`: a bundle's report in the browser."""

import argparse
import shutil
import tempfile
import webbrowser
from pathlib import Path

from .._containment import say
from .._storage.locate import BUNDLE_HELP, locate
from .._storage.reader import BundleReader
from .._values.names import one_line
from ..errors import BundleError
from .printing import emit, say_warnings

_INDEX = "index.html"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", nargs="?", metavar="BUNDLE", help=BUNDLE_HELP)


def run(args: argparse.Namespace) -> int:
    reader = locate(args.bundle)
    if not reader.is_zip and reader.has(_INDEX) and not reader.is_damaged(_INDEX):
        page = reader.path.resolve() / _INDEX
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
    """Made from the data, as a stranger's own page could hold any script.

    The folder is left in place: the browser reads it after we have gone.
    """
    from .._report.html import render_html

    try:
        folder = Path(tempfile.mkdtemp(prefix="artifacts-open-"))
        try:
            reader.extract(folder)
            with reader.expecting_edits():
                html = render_html(reader)
            (folder / _INDEX).write_text(html, encoding="utf-8", errors="replace")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError as error:
        raise BundleError(f"cannot write to a temporary directory ({error.strerror})") from None
    return folder / _INDEX
