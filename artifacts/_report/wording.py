"""Phrases and number formats that all the views share."""

import json
import math
from typing import Any

from .._records.failure import Failure
from .._records.findings import Finding
from .._records.metrics import Target
from .._records.replay import Replay
from .._records.walks import unwrapped
from .._storage.bundle_data import BundleData
from .._storage.endings import ended_non_finite, non_finite_ending
from .._values.text import format_shape, plural, printable, shorten

clip = shorten

_TRACEBACK = "Traceback (most recent call last):"


def visible(text: str) -> str:
    """Text with its invisible characters spelled out, so that it reads as it is stored."""
    return printable(text.replace("\r\n", "\n"))


def clip_keeping_end(text: str, limit: int) -> str:
    """Keep the start and, above all, the end, where a traceback has its point."""
    if len(text) <= limit:
        return text
    head = limit // 4
    note = f"\n[… about {len(text) - limit:,} characters left out …]\n"
    return text[:head] + note + text[len(text) - max(limit - head - len(note), 0) :]


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: Any, digits: int = 3) -> str:
    if value is None:
        return ""
    if not isinstance(value, float):
        return clip(str(value), 60)
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if 10**digits <= abs(value) < 1e5:
        return f"{value:.0f}"
    return f"{value:.{digits}g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def count(value: int) -> str:
    """1234567 as 1.23M."""
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return str(value)


def shape(sizes: list[Any] | None) -> str:
    return "" if sizes is None else clip(format_shape(sizes), 80)


def literal(value: Any) -> str:
    """Any JSON value on one line, with quotes around text."""
    return clip(json.dumps(value, ensure_ascii=False), 2000)


def plain(value: Any) -> str:
    return clip(value, 2000) if isinstance(value, str) else literal(value)


def title(bundle: BundleData) -> str:
    """What failed, in a word or two."""
    failure = unwrapped(bundle.failure) if bundle.failure else None
    if ended_non_finite(bundle):
        return sentence_case(non_finite_ending(bundle))
    if bundle.healthy and bundle.findings:
        return f"No error, but {plural(len(bundle.findings), 'warning')}"
    if failure is None:
        return "No failure" if bundle.healthy else "Failure unknown"
    if failure.kind == "signal":
        return clip(f"Killed by {failure.type or 'a signal'}", 200)
    if failure.kind == "hang":
        return "Hang"
    if failure.kind == "exit" and failure.exit_code is not None:
        return f"Exit code {failure.exit_code}"
    return clip(failure.type, 200) or "Failure"


def tone(bundle: BundleData) -> str:
    """The class that colours the title."""
    if bundle.failure or ended_non_finite(bundle):
        return "failed"
    return "healthy" if bundle.healthy and not bundle.findings else ""


def message(bundle: BundleData) -> str:
    """What goes under the title."""
    if bundle.failure:
        failure = unwrapped(bundle.failure)
        text = failure.message.strip()
        # The message of `sys.exit(3)` is "3", which the title has already.
        return "" if failure.kind == "exit" and text == str(failure.exit_code) else text
    return "" if bundle.healthy else bundle.why_missing("failure")


def headline(bundle: BundleData, limit: int = 300) -> str:
    detail = first_line(message(bundle))
    return clip(f"{title(bundle)}: {detail}" if detail else title(bundle), limit)


def location(failure: Failure) -> str:
    if not failure.file:
        return ""
    line = "" if failure.line is None else f":{failure.line}"
    return clip(failure.file, 300) + line


def wrapping(failure: Failure, *, is_brief: bool = True) -> str:
    """What became of the first error, as in "raised again at train.py:9 as OSError: no data"."""
    first = failure.first
    if first is None:
        return ""
    text = f"passed from {clip(first.worker, 100)} and " if first.worker else ""
    text += "raised again" + (f" at {location(failure)}" if failure.file else "")
    # A worker's traceback, in the message of the error that carries it, adds nothing.
    says_more = failure.message != first.message and _TRACEBACK not in failure.message
    detail = failure.message.strip() if says_more else ""
    if detail or failure.type != first.type:
        text += f" as {clip(failure.type, 200)}"
    detail = clip(first_line(detail).removesuffix(":"), 200) if is_brief else detail
    return f"{text}: {detail}" if detail else text


def module_label(failure: Failure) -> str:
    """A module outside the model, such as the criterion, has a type but no path."""
    if not failure.module:
        return clip(failure.module_type or ("" if failure.module is None else "model"), 300)
    return clip(failure.module + (f" ({failure.module_type})" if failure.module_type else ""), 300)


def where(failure: Failure) -> str:
    """As in "train.py:22 in forward, module fc1 (Linear), step 6"."""
    failure = unwrapped(failure)
    place = location(failure)
    if place and failure.function:
        place += f" in {clip(failure.function, 100)}"
    module = f"module {module_label(failure)}" if module_label(failure) else ""
    step = "" if failure.step is None else f"step {failure.step}"
    thread = f"thread {clip(failure.thread, 100)}" if failure.thread else ""
    return ", ".join(part for part in (place, module, step, thread) if part)


def why_unknown(bundle: BundleData) -> str:
    """What goes with "Cause unknown"."""
    if bundle.is_partly_diagnosed:
        return "The part of the diagnosis that ran found no cause."
    is_empty = not bundle.findings and "findings" not in bundle.unreadable
    if bundle.findings or (is_empty and bundle.reader.has("data/findings.json")):
        return "Nothing that was captured explains this failure."
    return clip(f"There are no findings ({bundle.why_missing('findings')}).", 300)


def own_faults(bundle: BundleData) -> str:
    """What went wrong in this package, if anything did."""
    details = "the traceback is" if len(bundle.faults) == 1 else "the tracebacks are"
    details += " under `faults` in manifest.json"
    if bundle.is_partly_diagnosed:
        gap = "part of the diagnosis failed, so a finding may be missing"
        return f"{gap}; {details}" if bundle.faults else gap
    if bundle.faults:
        number_of_faults = plural(len(bundle.faults), "error")
        return (
            f"artifacts had {number_of_faults} of its own, so something may be missing; {details}"
        )
    return ""


def check_counts(bundle: BundleData) -> str:
    """As in "1 found something, 12 passed, 5 could not run"; empty without `--check`."""
    statuses = [outcome.status for outcome in bundle.checks.outcomes] if bundle.checks else []
    words = {"found": "found something", "passed": "passed", "skipped": "could not run"}
    return ", ".join(
        f"{statuses.count(status)} {words.get(status, status)}"
        for status in dict.fromkeys([*words, *statuses])
        if status in statuses
    )


def finding_label(finding: Finding, bundle: BundleData) -> str:
    if finding is bundle.cause:
        return "Likely cause"
    return "Possible cause" if finding.severity == "cause" else "Warning"


def leading_finding(bundle: BundleData) -> Finding | None:
    """A warning leads only where nothing failed."""
    return bundle.cause or (None if bundle.failure else next(iter(bundle.findings), None))


def ordered_findings(bundle: BundleData) -> list[Finding]:
    return sorted(bundle.findings, key=lambda finding: finding is not bundle.cause)


def verdict(replay: Replay) -> str:
    reason = f" ({replay.reason})" if replay.reason else ""
    return f"{replay.verdict}{reason}. {replay.note or ''}".strip()


def bounds(target: Target) -> str:
    limits = (("at least", target.at_least), ("at most", target.at_most))
    return ", ".join(f"{word} {number(limit, 6)}" for word, limit in limits if limit is not None)


def redactions(bundle: BundleData) -> str:
    return clip(", ".join(f"{item['kind']} ({item['count']})" for item in bundle.redactions), 1000)
