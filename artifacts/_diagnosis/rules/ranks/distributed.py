"""Says so when a rank's failure only follows from another rank's."""

from typing import Any

from ...._storage.ranks.rank_bundles import (
    HUNG,
    LOST_PEER,
    OUT_OF_STEP,
    STOPPED,
    TIMED_OUT,
    RankBundle,
)
from ...._storage.reader import BundleReader
from ...finding import Finding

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


def with_other_ranks(findings: list[dict[str, Any]], reader: BundleReader) -> list[dict[str, Any]]:
    """The rules see one rank; what they find does not explain a failure that came from outside."""
    member = RankBundle.of(reader)
    finding = None if member is None or member.place.world_size == 1 else _finding(member)
    if finding is None:
        return findings
    if finding.severity != "cause":
        return [*findings, finding.to_dict()]
    return [finding.to_dict(), *(each for each in findings if each["severity"] != "cause")]


def _finding(member: RankBundle) -> Finding | None:
    symptom, earlier = member.place.symptom, member.place.follows
    if earlier is not None and earlier.error is not None:
        hint = f"Read rank {earlier.rank}'s bundle, {earlier.bundle}. {_SEE_THE_RUN}"
        failed = f"rank {earlier.rank} failed first, with {earlier.error}"
        if symptom is not None:
            return Finding("peer-failure", None, f"This is a consequence: {failed}.", [], hint)
        summary = f"This rank's step was not run again, since {failed}."
        return Finding("peer-failure", None, summary, [], hint, "warning")
    if symptom in _SUMMARIES:
        return Finding("peer-failure", None, _SUMMARIES[symptom], [], _SEE_THE_RUN)
    if symptom in _DOUBTS:
        return Finding("peer-failure", None, _DOUBTS[symptom], [], _SEE_THE_RUN, "warning")
    return None
