"""`artifacts list`: one line for each bundle in an output directory."""

import argparse
from datetime import datetime
from pathlib import Path

from .._containment import say
from .._records.walks import unwrapped
from .._report import run_text
from .._storage.bundle_data import BundleData
from .._storage.endings import ended_non_finite, non_finite_ending
from .._storage.layout import DEFAULT_DIRECTORY
from .._storage.locate import bundles_in, first_bundle_of, locate_with_run
from .._storage.numbering import looks_like_bundle
from .._storage.ranks.gathering import gather
from .._storage.ranks.rank_bundles import RankBundle
from .._storage.ranks.runs import Run, group_runs
from .._storage.reader import BundleReader
from .._values.text import format_size, one_line, plural
from ..errors import BundleError
from .arguments import add_directory
from .printing import emit

_MESSAGE_WIDTH = 80
_MOST_BUNDLES_OF_A_RUN = 8

Row = tuple[str, str, str, str]


def configure(parser: argparse.ArgumentParser) -> None:
    add_directory(parser)


def run(args: argparse.Namespace) -> int:
    directory = args.directory or Path(DEFAULT_DIRECTORY)
    if args.directory is None and not directory.exists():
        rows = []
    elif directory.is_file() or looks_like_bundle(directory) or first_bundle_of(directory):
        reader, whole = locate_with_run(directory)
        rows = [_row(reader)] if whole is None else _run_rows(whole)
    else:
        rows = _directory_rows(directory)
        if not rows and (gathered := gather(directory)):
            rows = _run_rows(gathered)
    if not rows:
        say(f"No bundles in {one_line(directory)}.")
        return 0
    rows.insert(0, ("BUNDLE", "TIME", "SIZE", "OUTCOME"))
    name_width, time_width, size_width = (max(len(row[i]) for row in rows) for i in range(3))
    for name, time, size, outcome in rows:
        emit(f"{name:<{name_width}}  {time:<{time_width}}  {size:>{size_width}}  {outcome}")
    return 0


def _directory_rows(directory: Path) -> list[Row]:
    """A distributed run stands where its newest bundle would."""
    rows: dict[int, list[Row]] = {}
    bundles = []
    for path in bundles_in(directory):
        try:
            reader = BundleReader.open(path)
        except BundleError as error:
            rows[int(path.name)] = [(path.name, "-", "-", str(error))]
            continue
        if bundle := RankBundle.of(reader):
            bundles.append(bundle)
        else:
            rows.setdefault(int(path.name), []).append(_row(reader))
    for whole in group_runs(bundles):
        rows.setdefault(int(whole.bundles[-1].name), []).extend(_run_rows(whole))
    return [row for number in sorted(rows) for row in rows[number]]


def _run_rows(whole: Run) -> list[Row]:
    if whole.is_one_process:
        return [_row(bundle.reader) for bundle in whole.bundles]
    size = format_size(sum(_size(bundle.reader) for bundle in whole.bundles))
    bundles = plural(len(whole.bundles), "bundle")
    outcome = f"{run_text.title(whole.first_round)} ({run_text.size(whole)}, {bundles})"
    shown = whole.bundles if len(whole.bundles) <= _MOST_BUNDLES_OF_A_RUN else [whole.first]
    return [
        (one_line(whole.name), _local_time(whole.first.reader.manifest["time"]), size, outcome),
        *(_row(bundle.reader, f"  {bundle.name}") for bundle in shown),
    ]


def _size(reader: BundleReader) -> int:
    return sum(entry["size"] for entry in reader.manifest["files"].values() if not entry["omitted"])


def _row(reader: BundleReader, name: str = "") -> Row:
    name, size = one_line(name or reader.path.resolve().name), _size(reader)
    return name, _local_time(reader.manifest["time"]), format_size(size), _outcome(reader)


def _local_time(stamp: str | None) -> str:
    try:
        return datetime.fromisoformat(stamp or "").astimezone().strftime("%Y-%m-%d %H:%M")
    except (ValueError, OverflowError, OSError):
        return "-"


def _outcome(reader: BundleReader) -> str:
    bundle = BundleData(reader)
    parts = [] if bundle.complete else ["(incomplete)"]
    if bundle.rank is not None:
        parts.append(f"rank {bundle.rank}:")
    warnings_before = len(reader.warnings)
    if bundle.failure:
        failure = unwrapped(bundle.failure)
        parts.append(failure.type or failure.kind or "failure")
        if failure.file:
            parts.append(f"at {failure.file}:{failure.line}")
        if message := failure.message.strip().partition("\n")[0]:
            cut = "..." if len(message) > _MESSAGE_WIDTH else ""
            parts.append(f"- {message[:_MESSAGE_WIDTH]}{cut}")
    elif len(reader.warnings) > warnings_before:
        parts.append(reader.warnings[-1])
    elif "failure" in bundle.unreadable:
        parts.append(bundle.unreadable["failure"])
    elif reader.status_of("failure") == "failed":
        parts.append("the failure could not be captured")
    elif ended_non_finite(bundle):
        parts.append(non_finite_ending(bundle))
    elif bundle.complete:
        warnings = f", {plural(len(bundle.findings), 'warning')}" if bundle.findings else ""
        parts.append(f"no failure{warnings}")
    return one_line(" ".join(parts))
