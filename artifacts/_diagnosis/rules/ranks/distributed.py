"""Says so when a rank's failure only follows from another rank's."""

from ...._records.findings import Finding, Severity
from ...case import Case
from ..rule import Rule

_SEE_THE_RUN = "`artifacts show` on the output directory names the rank to look at."
_SUMMARIES = {
    "lost-peer": "This error is a consequence: another rank ended and closed its connection.",
    "timed-out": "This rank gave up waiting for another, which is stuck or skipped the collective.",
    "out-of-step": "The ranks are out of step: their collectives differ in kind, size or dtype.",
}
_DOUBTS = {
    "hung": "One rank that is stuck, or skips a collective, makes all the others hang.",
    "stopped": "A launcher stops every rank when one of them fails.",
}


def find(case: Case) -> list[Finding]:
    if case.rank is None or case.rank.info.world_size == 1:
        return []
    symptom, earlier = case.rank.info.symptom, case.rank.info.follows
    if earlier is not None and earlier.error is not None:
        hint = f"Read rank {earlier.rank}'s bundle, {earlier.bundle}. {_SEE_THE_RUN}"
        failed = f"rank {earlier.rank} failed first, with {earlier.error}"
        if symptom is not None:
            return [_finding("cause", f"This is a consequence: {failed}.", hint)]
        return [_finding("warning", f"This rank's step was not run again, since {failed}.", hint)]
    if symptom in _SUMMARIES:
        return [_finding("cause", _SUMMARIES[symptom], _SEE_THE_RUN)]
    if symptom in _DOUBTS:
        return [_finding("warning", _DOUBTS[symptom], _SEE_THE_RUN)]
    return []


def _finding(severity: Severity, summary: str, hint: str) -> Finding:
    return Finding(id="peer-failure", severity=severity, summary=summary, hint=hint)


RULE = Rule(ids=("peer-failure",), group="ranks", find=find)
