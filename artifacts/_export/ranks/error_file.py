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


def write_error_file(member: RankBundle, run: Run | None = None) -> None:
    name = os.environ.get("TORCHELASTIC_ERROR_FILE")
    if not name or not member.failed or not _may_write(Path(name)):
        return
    facts = BundleData(member.reader)
    text = wording.visible("\n".join(_lines(member, facts)))
    details = {"py_callstack": text, "timestamp": str(_timestamp(member, run))}
    content = {"message": {"message": wording.headline(facts), "extraInfo": details}}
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


def _lines(member: RankBundle, facts: BundleData) -> list[str]:
    report = f"Report: {member.reader.path / INDEX}"
    if member.place.follows is not None:
        return [wording.headline(facts), consequence(member), report]
    traceback = facts.text("traceback.txt") or wording.headline(facts)
    lines = [wording.clip_keeping_end(traceback.strip(), _LONGEST_TRACEBACK)]
    if facts.cause:
        lines.append(f"Likely cause: {facts.cause.summary}")
    return [*lines, report]


def _timestamp(member: RankBundle, run: Run | None) -> int:
    """torchrun blames the smallest, in whole seconds, so followers must not tie with the first."""
    for each in run.rounds if run else ():
        verdict = each.verdict
        if verdict.kind in ("odd", "stopped") and verdict.member.name == member.name:
            return int(min(other.place.time for other in each.ranks if other.failed))
    if member.place.symptom is not None or member.place.follows is not None:
        return int(max(time.time(), member.place.time)) + 1
    return int(member.place.time)
