"""`artifacts show`: what a bundle says, for a terminal, a program or an issue."""

import argparse
import json

from .._storage.locate import BUNDLE_HELP, locate_with_run
from .._storage.ranks.runs import Run
from .._storage.reader import BundleReader
from ..bundle import Bundle
from .printing import emit, note_edits, say_warnings
from .whole_run import refresh_page, source_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", nargs="?", metavar="BUNDLE", help=BUNDLE_HELP)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON for programs")
    form.add_argument("--markdown", action="store_true", help="print a report for a GitHub issue")


def run(args: argparse.Namespace) -> int:
    reader, whole = locate_with_run(args.bundle)
    note_edits(reader)
    with reader.expecting_edits():
        text = _render(reader, args) if whole is None else _render_run(whole, args)
    say_warnings(reader)
    emit(text)
    return 0


def _render(reader: BundleReader, args: argparse.Namespace) -> str:
    if args.json:
        return json.dumps(Bundle(reader).to_dict(), indent=2, allow_nan=False)
    if args.markdown:
        from .._report.markdown import render_markdown

        return render_markdown(reader)
    from .._report.terminal import render_summary

    return render_summary(reader)


def _render_run(whole: Run, args: argparse.Namespace) -> str:
    page = refresh_page(whole)
    if args.json:
        from .._report.run_text import run_data

        data = {**Bundle(whole.first.reader, whole).to_dict(), "run": run_data(whole)}
        return json.dumps(data, indent=2, allow_nan=False)
    if args.markdown:
        from .._report.markdown import render_run_markdown

        return render_run_markdown(whole)
    from .._report.terminal import render_run_summary

    return render_run_summary(whole, source_of(whole), page)
