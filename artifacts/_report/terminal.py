"""A bundle in the terminal."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from .._records.failure import Failure
from .._records.findings import Finding
from .._records.site import TrailStep
from .._records.walks import failing_frame, unwrapped
from .._storage.bundle_data import BundleData
from .._storage.layout import INDEX
from .._storage.ranks.rank_bundles import RankBundle
from .._storage.ranks.runs import Run
from .._storage.reader import BundleReader
from .._values.text import named_ranks, one_line, printable
from . import run_text, trails, wording
from .devices import device_notes
from .expressions import known_expression

_LABEL_WIDTH = 10
_MAX_LINES = 12
_MAX_FINDINGS = 10
# The notice has this many lines for a trail or for values, and cuts code and values to this width.
_NOTICE_LINES = 4
_NOTICE_WIDTH = 70
_WIDTH = 300

Row = tuple[str, str]


def render_notice(reader: BundleReader) -> str:
    """The few lines that follow an export."""
    rank_bundle = RankBundle.of(reader)
    if rank_bundle is not None and rank_bundle.info.world_size == 1:
        rank_bundle = None
    if rank_bundle is not None and (rank_bundle.info.follows or rank_bundle.info.symptom):
        # A thousand ranks may share this terminal.
        return one_line(
            f"artifacts: {run_text.consequence(rank_bundle)}; wrote {_short_path(reader.path)}"
        )
    bundle = BundleData(reader)
    rows: list[Row] = []
    if bundle.failure:
        rows.append(("where", wording.where(bundle.failure)))
        rows.append(("then", wording.wrapping(bundle.failure)))
    if finding := wording.leading_finding(bundle):
        label = "cause" if finding is bundle.cause else "warning"
        rows += [(label, finding.summary), *(("", line) for line in finding.evidence[:2])]
        rows += _origin_rows(finding, _NOTICE_LINES, _NOTICE_WIDTH)
        rows.append(("hint", finding.hint))
    elif bundle.failure:
        rows.append(("", "cause unknown"))
        rows += _expression_rows(bundle, _NOTICE_LINES, _NOTICE_WIDTH)
    rows.append(("checks", wording.check_counts(bundle)))
    rows += (("device", note) for note in device_notes(bundle))
    rows += whereabouts(bundle)
    if rank_bundle is None:
        return _layout(f"artifacts: {wording.headline(bundle)}", rows)
    rows.append(("run", f"artifacts show {shlex.quote(_short_path(reader.path.parent))}"))
    return _layout(f"artifacts: rank {rank_bundle.rank}: {wording.headline(bundle)}", rows)


def render_run_notice(run: Run, page: Path | None) -> str:
    """The last lines of a distributed run. The cause ends them, as that is where the eye lands."""
    round_, first = run.first_round, run.first
    bundle = run_text.first_bundle(run)
    rows: list[Row] = []
    if bundle.failure:
        # The backend's own words for these are long, and are in the traceback above.
        is_echo = first.info.symptom in ("lost-peer", "timed-out")
        error = run_text.outcome(first) if is_echo else wording.headline(bundle)
        rows.append(("error", f"rank {first.rank}: {error}"))
        rows.append(("where", wording.where(bundle.failure)))
    if round_.missing:
        rows.append(("missing", f"no bundle from {named_ranks(round_.missing)}"))
    opening = f"artifacts open {shlex.quote(_short_path(first.reader.path.parent))}"
    rows.append(("page", opening if page is None else _short_path(page)))
    if finding := wording.leading_finding(bundle):
        rows += [*_origin_rows(finding, _NOTICE_LINES, _NOTICE_WIDTH), ("hint", finding.hint)]
        rows.append(("cause" if finding is bundle.cause else "warning", finding.summary))
    elif run_text.went_wrong(round_):
        seen = run_text.explanation(run)
        rows.append(("cause", f"unknown. {seen or wording.why_unknown(bundle)}"))
        rows += () if seen else _expression_rows(bundle, _NOTICE_LINES, _NOTICE_WIDTH)
    return _layout(f"artifacts: {run_text.title(round_)} ({run_text.size(run)})", rows)


def render_run_summary(run: Run, source: Path, page: Path | None) -> str:
    """The run's cause, its ranks, then the bundle to read first. `source` is where it was read."""
    whole = shlex.quote(_short_path(source if page is None or run.gathered_in else page.parent))
    rows = [*run_text.run_rows(run)]
    rows.append(("page", f"artifacts open {whole}" if page is None else _short_path(page)))
    if source.is_dir():
        rows.append(("share", f"artifacts zip {whole}"))
    heading = f"{run_text.title(run.first_round)} ({run_text.size(run)})"
    bundle = run_text.first_bundle(run)
    if leading := wording.leading_finding(bundle):
        blocks = [one_line(heading), _finding(leading, bundle), _layout("Ranks", rows)]
    else:
        blocks = [_layout(heading, rows)]
    return "\n\n".join([*blocks, f"Rank {run.first.rank}: {_summary(bundle, told=leading)}"])


def render_summary(reader: BundleReader) -> str:
    """What `artifacts show` prints."""
    return _summary(BundleData(reader), told=None)


def _summary(bundle: BundleData, told: Finding | None) -> str:
    blocks = [_layout(wording.title(bundle), [*_failure_rows(bundle)])]
    if bundle.failure and not bundle.cause:
        known = [*_expression_rows(bundle, _MAX_LINES, _WIDTH)]
        blocks.append(_layout(f"Cause unknown. {wording.why_unknown(bundle)}", known))
    findings = [finding for finding in wording.ordered_findings(bundle) if finding is not told]
    blocks += [_finding(finding, bundle) for finding in findings[:_MAX_FINDINGS]]
    if len(findings) > _MAX_FINDINGS:
        blocks.append(f"{len(findings) - _MAX_FINDINGS} more findings are in the report.")
    blocks.append(_layout("Run", [*_run_rows(bundle)]))
    blocks.append(_layout("Bundle", [*_bundle_rows(bundle), *whereabouts(bundle)]))
    return "\n\n".join(blocks)


def _layout(heading: str, rows: list[Row]) -> str:
    """Every line of users' text is indented, so that none can pass for a line of ours."""
    lines = [one_line(heading)]
    for label, text in rows:
        parts = wording.clip(text.strip(), 2000).split("\n") if text.strip() else []
        if len(parts) > _MAX_LINES:
            parts[_MAX_LINES:] = [f"… and {len(parts) - _MAX_LINES} more lines"]
        for index, part in enumerate(parts):
            prefix = f"{label}:" if label and not index else ""
            lines.append(f"  {prefix:<{_LABEL_WIDTH}}{printable(part.expandtabs(4))}")
    return "\n".join(lines)


def _failure_rows(bundle: BundleData) -> Iterator[Row]:
    yield "message", wording.message(bundle)
    failure = bundle.failure
    if failure:
        yield "where", wording.where(failure)
        yield "code", _failing_line(failure)
        yield "inputs", "\n".join(f"{item.name} = {item.text}" for item in failure.module_inputs)
        yield "then", wording.wrapping(failure, is_brief=False)
        yield "note", failure.note or ""
    yield "device", "\n".join(device_notes(bundle))


def _failing_line(failure: Failure) -> str:
    frame = failing_frame(failure)
    return frame.code if frame else ""


def _finding(finding: Finding, bundle: BundleData) -> str:
    evidence = "\n".join(f"- {line}" for line in finding.evidence)
    rows = [("summary", finding.summary), ("evidence", evidence)]
    rows += [*_origin_rows(finding, trails.MOST_STEPS, _WIDTH), ("hint", finding.hint)]
    label = wording.finding_label(finding, bundle)
    return _layout(f"{label} ({wording.clip(finding.id, 60)})", rows)


def _origin_rows(finding: Finding, most: int, width: int) -> Iterator[Row]:
    tested = trails.tested(finding)
    if finding.origin is not None:
        yield "origin", one_line(trails.place(finding.origin)) + (f" ({tested})" if tested else "")
    else:
        yield "", tested
    steps = trails.steps(finding, most)
    places = ["" if isinstance(step, str) else one_line(trails.place(step)) for step in steps]
    column = max(map(len, places), default=0)
    for index, (step, place) in enumerate(zip(steps, places, strict=True)):
        text = step if isinstance(step, str) else _step(step, width)
        yield "" if index else "trail", f"{place:<{column}}  {text}"


def _step(step: TrailStep, width: int) -> str:
    code, name, value = (_cut(text, width) for text in (step.code, step.name, step.value))
    held = f"{name} is {value}" if name and value else value
    return f"{code}  ->  {held}" if code and held else code or held or name


def _expression_rows(bundle: BundleData, most: int, width: int) -> Iterator[Row]:
    known = known_expression(bundle)
    if known is None or bundle.failure is None:
        return
    place = trails.place(known.site)
    is_elsewhere = place and place != wording.location(unwrapped(bundle.failure))
    parts = (known.code, known.outcome, f"(at {place})" if is_elsewhere else "")
    yield "failed", one_line(" ".join(filter(None, parts)))
    values = [f"{_cut(code, width)} is {_cut(value, width)}" for code, value in known.values]
    for index, line in enumerate(values[:most]):
        yield "" if index else "values", line
    yield "accepts", one_line(known.accepted)


def _cut(text: str, width: int) -> str:
    return one_line(wording.clip(text, width))


def _run_rows(bundle: BundleData) -> Iterator[Row]:
    yield "time", bundle.time or ""
    yield "rank", wording.number(bundle.rank)
    if environment := bundle.environment:
        yield "command", shlex.join(environment.command)
        yield "under", environment.outer_command or ""
        versions = {
            "Python": environment.python,
            "torch": environment.torch,
            "CUDA": environment.cuda,
        }
        yield "versions", ", ".join(f"{name} {value}" for name, value in versions.items() if value)
    if bundle.git and bundle.git.commit:
        branch = f" on {bundle.git.branch}" if bundle.git.branch else ""
        dirty = ", with uncommitted changes" if bundle.git.is_dirty else ""
        yield "git", f"{bundle.git.commit[:12]}{branch}{dirty}"
    if bundle.config and bundle.config.hash:
        yield "config", f"hash {bundle.config.hash[:16]}"
    if bundle.parameters:
        statuses = Counter(status for row in bundle.parameters.parameters for status in row.status)
        yield "tensors", ", ".join(f"{n:,} {status}" for status, n in statuses.most_common())
    if bundle.steps and bundle.steps.first_bad:
        yield "bad step", f"{bundle.steps.first_bad.step} ({bundle.steps.first_bad.what})"
    yield "checks", wording.check_counts(bundle)
    yield "silenced", ", ".join(bundle.checks.silenced) if bundle.checks else ""
    for target in bundle.metrics.targets[:_MAX_LINES] if bundle.metrics else ():
        result = "passed" if target.passed else "FAILED"
        value = wording.number(target.value, 6) or "missing"
        yield "target", f"{target.name} = {value} ({wording.bounds(target)}): {result}"


def _bundle_rows(bundle: BundleData) -> Iterator[Row]:
    if bundle.replay:
        yield "replay", wording.verdict(bundle.replay)
    for status in ("failed", "skipped"):
        sections = [item for item in bundle.sections.items() if item[1]["status"] == status]
        yield status, "\n".join(f"{name} ({entry['reason']})" for name, entry in sections)
    yield "damaged", "\n".join(bundle.unreadable.values())
    yield "redacted", wording.redactions(bundle)


def whereabouts(bundle: BundleData) -> Iterator[Row]:
    path = _short_path(bundle.reader.path)
    if bundle.reader.is_zip or not bundle.reader.has(INDEX):
        yield "report", f"artifacts open {shlex.quote(path)}"
    else:
        yield "report", os.path.join(path, INDEX)
    if not bundle.reader.is_zip:
        yield "share", f"artifacts zip {shlex.quote(path)}"
    if bundle.holds_tensor_data:
        kind, advice = (
            ("zip", "") if bundle.reader.is_zip else ("folder", "; the zip leaves them out")
        )
        yield "note", f"this {kind} holds tensor values (weights or a batch of your data){advice}"
    if faults := wording.own_faults(bundle):
        yield "note", faults
    if not bundle.complete:
        yield "note", "this bundle is incomplete: the export did not finish"


def _short_path(path: Path) -> str:
    try:
        relative = str(Path(path).relative_to(Path.cwd()))
    except (OSError, ValueError):
        return str(path)
    # A bare number would be read as a bundle of the default output directory.
    return os.path.join(".", relative) if relative.isdigit() else relative
