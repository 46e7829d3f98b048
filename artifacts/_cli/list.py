"""`artifacts list`: one line for each bundle in an output directory."""

import argparse
from datetime import datetime
from pathlib import Path

from .._containment import say
from .._storage.locate import DEFAULT_DIRECTORY, bundles_in
from .._storage.numbering import looks_like_bundle
from .._storage.reader import BundleReader
from .._values.names import format_size, one_line
from ..errors import BundleError
from .printing import emit

_MESSAGE_WIDTH = 80


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory",
        nargs="?",
        type=Path,
        metavar="DIR",
        help=f"an output directory (default: {DEFAULT_DIRECTORY})",
    )


def run(args: argparse.Namespace) -> int:
    directory = args.directory or Path(DEFAULT_DIRECTORY)
    if args.directory is None and not directory.exists():
        rows = []
    elif directory.is_file() or looks_like_bundle(directory):
        rows = [_row(BundleReader.open(directory))]
    else:
        rows = [_row_or_reason(path) for path in bundles_in(directory)]
    if not rows:
        say(f"No bundles in {one_line(directory)}.")
        return 0
    rows.insert(0, ("BUNDLE", "TIME", "SIZE", "OUTCOME"))
    name_width, time_width, size_width = (max(len(row[i]) for row in rows) for i in range(3))
    for name, time, size, outcome in rows:
        emit(f"{name:<{name_width}}  {time:<{time_width}}  {size:>{size_width}}  {outcome}")
    return 0


def _row_or_reason(path: Path) -> tuple[str, str, str, str]:
    try:
        return _row(BundleReader.open(path))
    except BundleError as error:
        return path.name, "-", "-", str(error)


def _row(reader: BundleReader) -> tuple[str, str, str, str]:
    size = sum(entry["size"] for entry in reader.manifest["files"].values() if not entry["omitted"])
    name = one_line(reader.path.resolve().name)
    return name, _local_time(reader.manifest["time"]), format_size(size), _outcome(reader)


def _local_time(stamp: str | None) -> str:
    try:
        return datetime.fromisoformat(stamp or "").astimezone().strftime("%Y-%m-%d %H:%M")
    except (ValueError, OverflowError, OSError):
        return "-"


def _outcome(reader: BundleReader) -> str:
    manifest = reader.manifest
    parts = [] if manifest["complete"] else ["(incomplete)"]
    if manifest["rank"] is not None:
        parts.append(f"rank {manifest['rank']}:")
    warnings_before = len(reader.warnings)
    if failure := reader.data("failure"):
        parts.append(str(failure.get("type") or failure.get("kind") or "failure"))
        if failure.get("file"):
            parts.append(f"at {failure['file']}:{failure.get('line')}")
        if message := str(failure.get("message") or "").strip().partition("\n")[0]:
            cut = "..." if len(message) > _MESSAGE_WIDTH else ""
            parts.append(f"- {message[:_MESSAGE_WIDTH]}{cut}")
    elif len(reader.warnings) > warnings_before:
        parts.append(reader.warnings[-1])
    elif manifest["sections"].get("failure", {}).get("status") == "failed":
        parts.append("the failure could not be captured")
    elif manifest["complete"]:
        parts.append("no failure")
    return one_line(" ".join(parts))
