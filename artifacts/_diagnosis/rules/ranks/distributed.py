"""Says so when a rank's failure only follows from another rank's."""

from ...._records.findings import Finding
from ...._storage.ranks.rank_bundles import (
    HUNG,
    LOST_PEER,
    OUT_OF_STEP,
    STOPPED,
    TIMED_OUT,
    RankBundle,
)
from ...case import Case
from ..rule import Rule

_SEE_THE_RUN = "`artifacts show` on the output directory names the rank to look at."
_SUMMARIES = {
    LOST_PEER: "This error is a consequence: another rank ended and closed its connection.",
    TIMED_OUT: "This rank gave up waiting for another, which is stuck or skipped the collective.",
    OUT_OF_STEP: "The ranks are out of step: their collectives differ in kind or size.",
}
_DOUBTS = {
    HUNG: "One rank that is stuck, or skips a collective, makes all the others hang.",
    STOPPED: "A launcher stops every rank when one of them fails.",
}


def find(case: Case) -> list[Finding]:
    rank = case.rank
    finding = None if rank is None or rank.place.world_size == 1 else _finding(rank)
    return [] if finding is None else [finding]


def _finding(member: RankBundle) -> Finding | None:
    symptom, earlier = member.place.symptom, member.place.follows
    if earlier is not None and earlier.error is not None:
        hint = f"Read rank {earlier.rank}'s bundle, {earlier.bundle}. {_SEE_THE_RUN}"
        failed = f"rank {earlier.rank} failed first, with {earlier.error}"
        if symptom is not None:
            return Finding(
                id="peer-failure",
                severity="cause",
                module=None,
                summary=f"This is a consequence: {failed}.",
                evidence=[],
                hint=hint,
            )
        summary = f"This rank's step was not run again, since {failed}."
        return Finding(
            id="peer-failure",
            severity="warning",
            module=None,
            summary=summary,
            evidence=[],
            hint=hint,
        )
    if symptom in _SUMMARIES:
        return Finding(
            id="peer-failure",
            severity="cause",
            module=None,
            summary=_SUMMARIES[symptom],
            evidence=[],
            hint=_SEE_THE_RUN,
        )
    if symptom in _DOUBTS:
        return Finding(
            id="peer-failure",
            severity="warning",
            module=None,
            summary=_DOUBTS[symptom],
            evidence=[],
            hint=_SEE_THE_RUN,
        )
    return None


RULE = Rule(("peer-failure",), "ranks", find)
