"""Gives torchrun's error summary the traceback and the cause, from the redacted bundle."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from ..._report import wording
from ..._report.run_text import consequence
from ..._storage.bundle_data import BundleData
from ..._storage.layout import INDEX
from ..._storage.manifest import PRODUCER
from ..._storage.ranks.rank_bundles import RankBundle
from ..._storage.ranks.runs import Run
from ..._storage.replacing import replacing

_LONGEST_TRACEBACK = 6000


def write_error_file(bundle: RankBundle, run: Run | None = None) -> None:
    name = os.environ.get("TORCHELASTIC_ERROR_FILE")
    if not name or not bundle.failed or not _may_write(Path(name)):
        return
    data = BundleData(bundle.reader)
    text = wording.visible("\n".join(_lines(bundle, data)))
    details = {"py_callstack": text, "timestamp": str(_timestamp(bundle, run))}
    content = {"message": {"message": wording.headline(data), "extraInfo": details}}
    # torchrun crashes on a file that is half written.
    with suppress(OSError), replacing(Path(name)) as partial:
        partial.write_text(json.dumps({**content, "producer": PRODUCER}), encoding="ascii")


def _may_write(path: Path) -> bool:
    """What torch's `@record` or the script has written stays."""
    if not os.path.lexists(path):
        return True
    try:
        is_plain = path.is_file() and not path.is_symlink()
        return is_plain and (
            not path.stat().st_size or PRODUCER.encode() in path.read_bytes()[-99:]
        )
    except OSError:
        return False


def _lines(bundle: RankBundle, data: BundleData) -> list[str]:
    report = f"Report: {bundle.reader.path / INDEX}"
    if bundle.info.follows is not None:
        return [wording.headline(data), consequence(bundle), report]
    traceback = data.text("traceback.txt") or wording.headline(data)
    lines = [wording.clip_keeping_end(traceback.strip(), _LONGEST_TRACEBACK)]
    if data.cause:
        lines.append(f"Likely cause: {data.cause.summary}")
    return [*lines, report]


def _timestamp(bundle: RankBundle, run: Run | None) -> int:
    """torchrun blames the smallest, in whole seconds, so followers must not tie with the first."""
    for round_ in run.rounds if run else ():
        first = round_.first_failure
        if first.kind in ("odd", "stopped") and first.bundle.name == bundle.name:
            return int(min(other.info.time for other in round_.ranks if other.failed))
    if bundle.info.symptom is not None or bundle.info.follows is not None:
        return int(max(time.time(), bundle.info.time)) + 1
    return int(bundle.info.time)
