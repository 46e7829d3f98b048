"""An error on one line of a data file, after the lines before it went well."""

from dataclasses import replace

from ...._records.findings import Finding
from ...._values.text import code
from ...case import Case
from ...provenance.trails import step_at, to_the_error
from ...trail_wording import with_values
from ...wording import quoted
from ..rule import Rule

# The first may be a header, and an error on the first record says nothing about that record.
_FIRST_TELLING_LINE = 3


def find(case: Case) -> list[Finding]:
    line, expression = case.origins.data_line, case.origins.expression
    if line is None or expression is None or line.site.line < _FIRST_TELLING_LINE:
        return []
    if case.errors[-1].type not in ("ValueError", "IndexError", "KeyError", "JSONDecodeError"):
        return []
    finding = Finding(
        id="bad-record",
        severity="cause",
        summary=f"{code(expression.code)} fails on one line of {code(line.site.file)}"
        f"{with_values(expression.parts[:2])}.",
        evidence=[f"That is {quoted(case, expression.site)}."],
    )
    return [with_the_line(case, finding)]


def with_the_line(case: Case, finding: Finding) -> Finding:
    """For a finding about a value that may be part of a record."""
    line = case.origins.data_line
    if line is None:
        return finding
    evidence = [f"The code is working on {quoted(case, line.site)}.", *finding.evidence]
    if (
        finding.origin is not None
        and finding.origin.line is not None
        and finding.id != "bad-record"
    ):
        return replace(finding, evidence=evidence)
    return replace(
        finding,
        evidence=evidence,
        hint=finding.hint
        if "`" in finding.hint
        else f"Correct line {line.site.line} of {line.site.file}, or make the code that reads it "
        "handle such lines.",
        origin=line.origin,
        trail=to_the_error(case, [step_at(line.site), *finding.trail]),
    )


RULE = Rule(ids=("bad-record",), group="errors", find=find)
