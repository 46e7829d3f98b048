"""How the loss went, the targets, and the end of what the run printed."""

import re
from collections.abc import Iterator
from itertools import groupby

from ..._records.metrics import Target
from ..._storage.bundle_data import BundleData
from ..._values.text import as_displayed
from .. import wording
from .markup import Room, bullets, fence, short_code, short_prose
from .tracebacks import RANK_PREFIX, fold

_PROGRESS_BAR = re.compile(r"\d%\||\d(?:it/s|s/it)\b|━{5}")
_MOST_LINES = 20
_MOST_TARGETS = 8
_LAST_STEPS = 3


def blocks(bundle: BundleData, room: Room) -> Iterator[str]:
    yield _loss(bundle)
    targets = bundle.metrics.targets if bundle.metrics else []
    missed_first = sorted(targets, key=lambda target: target.passed)[:_MOST_TARGETS]
    yield bullets(_target(target, room(100)) for target in missed_first)
    output = _output(bundle)
    lines = [wording.clip(line, room(400)) for line in output[-_MOST_LINES:]]
    yield f"The last {_MOST_LINES} lines:" if len(output) > _MOST_LINES else ""
    yield fence("\n".join(lines), room(4000))


def last_words(bundle: BundleData) -> str:
    """Of a run that ended without an exception, which often says why just before."""
    is_silent = bundle.failure is not None and bundle.failure.kind != "exception"
    line = "".join(_output(bundle)[-1:]) if is_silent else ""
    return "" if line in wording.message(bundle) else line


def _output(bundle: BundleData) -> list[str]:
    """Without the traceback, and with only the last state of a progress bar or a repeated line."""
    told = set(_lines(bundle.text("traceback.txt")))
    lines = _lines(bundle.text("output.log"))
    runs = [(is_told, [*run]) for is_told, run in groupby(lines, lambda x: _unranked(x) in told)]
    # Another traceback may share some lines with this one, but not as many in a row.
    repeat = max((run for is_told, run in runs if is_told and run[2:]), key=len, default=None)
    news = "\n".join(line for _, run in runs if run is not repeat for line in run)
    kept = fold(news, bundle, len(news)).split("\n") if news else []
    return [[*run][-1] for _, run in groupby(kept, lambda x: bool(_PROGRESS_BAR.search(x)) or x)]


def _lines(text: str | None) -> list[str]:
    return list(filter(None, map(str.rstrip, as_displayed(text or "").split("\n"))))


def _unranked(line: str) -> str:
    return re.sub(f"^{RANK_PREFIX}", "", line)


def _loss(bundle: BundleData) -> str:
    steps = bundle.steps
    if steps is None:
        return ""
    first_bad = steps.first_bad.step if steps.first_bad else None
    rows = (*steps.history, *steps.lead_up, *steps.recent)
    losses = {row.step: row.loss for row in rows if row.loss is not None}
    # After the first bad step, the numbers say nothing new.
    known = sorted(step for step in losses if first_bad is None or step <= first_bad)
    shown = dict.fromkeys([*known[:1], *known[-_LAST_STEPS:]])
    values = [f"{wording.number(losses[step], 4)} at step {step}" for step in shown]
    return f"**Loss:** {', '.join(values)}" if values else ""


def _target(target: Target, room: int) -> str:
    result = f"is {wording.number(target.value, 6) or 'missing'} ({wording.bounds(target)})"
    label = "Target met" if target.passed else "Target missed"
    return f"**{label}:** {short_code(target.name, room)} {short_prose(result, 200)}"
