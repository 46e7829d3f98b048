"""The start of report.md, which stands by itself: the error, its cause and origin, the versions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..._records.findings import Finding
from ..._storage.bundle_data import BundleData
from ..._storage.ranks.runs import Run
from ..._values.text import as_displayed
from .. import run_text, trails, wording
from ..expressions import known_expression
from . import logs
from .markup import fence, short_code, short_prose
from .versions import versions

LIMIT = 2000
_LONGEST_PIECE = 1000
_MOST_VERSIONS = 12


@dataclass(frozen=True)
class Opening:
    text: str
    # No piece of it is longer; one that was cut is told again further down.
    room: int
    versions_left_out: list[str]

    @classmethod
    def of(cls, bundle: BundleData, run: Run | None) -> Opening:
        """The longest pieces give way first, so that none crowds out another."""
        phrases, last_words = versions(bundle), logs.last_words(bundle)
        room = _LONGEST_PIECE
        while True:
            line, left_out = _versions(phrases, room)
            told = [[*_error(bundle, run, room)], [*_cause(bundle, last_words, room)]]
            if run is not None and wording.leading_finding(bundle):
                told.reverse()  # One rank's error may be a mere consequence of the run's cause.
            blocks = [*(_verdict(run, room) if run else ()), *told[0], *told[1], line]
            text = "\n\n".join(filter(None, blocks))
            if len(text) <= LIMIT:
                return cls(text, room, left_out)
            room = room * 9 // 10


def _verdict(run: Run, room: int) -> Iterator[str]:
    yield f"## {run_text.title(run.first_round)} ({run_text.size(run)})"
    yield short_prose(run_text.explanation(run), room)


def _error(bundle: BundleData, run: Run | None, room: int) -> Iterator[str]:
    title = short_prose(wording.title(bundle), min(room, 200))
    yield f"### {title}" + (f" on rank {run.first.rank}" if run else "")
    yield fence(as_displayed(wording.message(bundle)), room, keep="start")
    if bundle.failure:
        if place := wording.where(bundle.failure):
            yield f"At {short_code(place, room)}."
        if wrapping := wording.wrapping(bundle.failure):
            yield f"Then {short_prose(wrapping, room)}"


def _cause(bundle: BundleData, last_words: str, room: int) -> Iterator[str]:
    if finding := wording.leading_finding(bundle):
        yield summary(finding, bundle, room)
        yield origin(finding, room)
    elif bundle.failure:
        yield f"**Cause unknown.** {short_prose(wording.why_unknown(bundle), room)}"
        if known := known_expression(bundle):
            place = short_code(trails.place(known.site), room // 2)
            yield f"At {place}, {short_code(known.code, room // 2)} {known.outcome or 'failed'}."
        if last_words:
            yield f"The last line of output is {short_code(last_words, room // 2)}."


def _versions(phrases: list[str], room: int) -> tuple[str, list[str]]:
    """And those left out, which are never the failing library's, torch's or Python's."""
    shown = [short_prose(phrase, room // 2) for phrase in phrases[:_MOST_VERSIONS]]
    while len(shown) > 3 and sum(map(len, shown)) > 1.5 * room:
        shown.pop()
    rest = phrases[len(shown) :]
    more = f", and {len(rest)} more below" if rest else ""
    return f"**Versions:** {', '.join(shown)}{more}" if shown else "", rest


def summary(finding: Finding, bundle: BundleData, room: int) -> str:
    text = f"**{wording.finding_label(finding, bundle)}:** {short_prose(finding.summary, room)}"
    tested = trails.tested(finding)
    return f"{text} ({tested})" if tested and finding.origin is None else text


def origin(finding: Finding, room: int) -> str:
    if finding.origin is None:
        return ""
    place, tested = short_code(trails.place(finding.origin), room), trails.tested(finding)
    return f"**Origin:** {place}" + (f" ({tested})" if tested else "")
