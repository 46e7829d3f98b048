"""An error inside a Dataset or collate function, and the sample that caused it."""

import re
from dataclasses import replace

from ...._records.clues import FailedSample, OddSample, SampleFrame
from ...._records.findings import Finding
from ...._records.site import TrailStep
from ...._records.values import ValueSummary
from ...._values.text import code, listed, shorten
from ... import file_wording
from ...case import Case
from ...provenance.data import bad_sample
from ...provenance.origin import Origin
from ...provenance.trails import to_the_error
from ...raised import error_message, error_says
from ...wording import quoted, shape
from ..rule import Rule
from . import checks, data_lines, files, values
from .lookups import rule as lookups

_MAX_VALUE = 70
_OF_PLAIN_ERRORS = (files.RULE, lookups.RULE, values.RULE, checks.RULE, data_lines.RULE)


def find(case: Case) -> list[Finding]:
    failed = case.clues.sample
    if failed is None or case.failure is None:
        return []
    worker = error_says(case, r"in DataLoader worker process (\d+)")
    where = f" in worker {worker[1]}" if worker else ""
    last_line = (error_message(case).strip().splitlines() or [""])[-1][:160]
    error = last_line if worker else f"{case.failure.type}: {last_line}"
    origin, evidence = bad_sample(failed), _evidence(case, failed)
    if not failed.collating:
        finding = _not_loaded(origin, where, error, evidence)
    elif failed.odd_sample is None:
        finding = _not_joined(origin, where, error, evidence)
    else:
        finding = _uneven(origin, failed.odd_sample, where, evidence)
    return [_with_the_reason(case, _with_the_file(case, finding))]


def _with_the_file(case: Case, finding: Finding) -> Finding:
    facts = case.origins.sample_file
    if facts is None:
        return finding
    steps = [TrailStep(facts.path, value=file_wording.content(facts))]
    return replace(
        finding,
        summary=f"{finding.summary} That sample is the file {code(facts.path)}.",
        evidence=[*finding.evidence, file_wording.authorship(case, facts)],
        origin=file_wording.place_of(facts),
        trail=to_the_error(case, steps),
    )


def _with_the_reason(case: Case, finding: Finding) -> Finding:
    """An error in a dataset is explained as it would be anywhere else."""
    answers = (rule.find(case) for rule in _OF_PLAIN_ERRORS)
    reasons = next(filter(None, answers), None)
    if reasons is None:
        return finding
    reason = reasons[0]
    is_of_the_file = finding.origin is not None and reason.id != "bad-file"
    return replace(
        reason,
        id=finding.id,
        module=None,
        evidence=[finding.summary, *reason.evidence[:-1], *finding.evidence],
        origin=reason.origin or (finding.origin if is_of_the_file else None),
    )


def _not_loaded(origin: Origin, where: str, error: str, evidence: list[str]) -> Finding:
    index = origin.sample
    which = "a sample" if index is None else f"sample {index}"
    hint = "Make the dataset handle such samples, or filter them out when it is built."
    if index is not None:
        hint = f"`dataset[{index}]` shows it without a DataLoader. {hint}"
    return Finding(
        id="data-loading",
        severity="cause",
        summary=f"Loading {which} of {code(origin.name)} fails{where} with {code(error)}.",
        evidence=evidence,
        hint=hint,
    )


def _not_joined(origin: Origin, where: str, error: str, evidence: list[str]) -> Finding:
    return Finding(
        id="data-loading",
        severity="cause",
        summary=f"Joining samples of {code(origin.name)} into a batch fails{where}.",
        evidence=[f"The error is {code(error)}.", *evidence],
        hint="Check what the collate function expects of each sample.",
    )


def _uneven(origin: Origin, odd: OddSample, where: str, evidence: list[str]) -> Finding:
    which = "One sample" if origin.sample is None else f"Sample {origin.sample}"
    field = f" in field {code(odd.field)}" if odd.field else ""
    layouts = f"The batch holds {odd.kinds} different layouts." if odd.kinds > 2 else ""
    return Finding(
        id="data-loading",
        severity="cause",
        summary=f"{which} of {code(origin.name)} has {odd.has}{field} where others have "
        f"{odd.others}, so the collate function{where} cannot stack them.",
        evidence=[layouts, *evidence],
        hint="Pad, crop or convert samples to one shape, in the dataset or in a `collate_fn`.",
    )


def _evidence(case: Case, failed: FailedSample) -> list[str]:
    return [
        *(f"It is raised on {_line(case, frame, 5)}." for frame in failed.frames[-1:]),
        *(f"That is called from {_line(case, frame, 3)}." for frame in failed.frames[-2:-1]),
        f"The batch was to hold samples {listed(failed.batch, 8)}." if failed.batch else "",
    ]


def _line(case: Case, frame: SampleFrame, most: int) -> str:
    """With at most so many variables, those that the line uses first."""
    words = set(re.findall(r"[\w.]+", frame.site.code))
    words |= {word.partition(".")[0] for word in words}
    variables = sorted(frame.locals, key=lambda local: local.name not in words)
    shown = [f"{code(local.name)} is {_value(local)}" for local in variables[:most]]
    return quoted(case, frame.site) + (f", where {listed(shown, most)}" if shown else "")


def _value(summary: ValueSummary) -> str:
    if summary.shape is not None:
        return f"{summary.dtype}{shape(summary.shape)}"
    is_long = len(summary.text) > _MAX_VALUE
    if is_long and summary.length is not None and summary.type not in ("str", "dict"):
        return f"a {summary.type} of {summary.length}"
    return code(shorten(summary.text, _MAX_VALUE))


RULE = Rule(ids=("data-loading",), group="errors", find=find)
