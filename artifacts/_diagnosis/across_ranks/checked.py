"""What `--check` found on all ranks of a run, each finding once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..._records.checks import Checks, by_harm
from ..._records.findings import Finding
from ..._storage.ranks.runs import Round
from ..engine import cut_to_length
from . import replicas

_COMPARISONS: dict[str, Callable[[replicas.Rank, replicas.Rank], Finding | None]] = {
    "rank_drift": partial(replicas.drift, has_waited=True),
    "rank_data": replicas.same_data,
}


def findings_of_checks(round_: Round) -> list[Finding]:
    """The most harmful first. Ranks that could not see each other's files are compared here."""
    first = round_.first_failure.bundle
    if first.section(Checks.section, Checks) is None and not first.failed:
        return []
    sections = ((one.rank, one.section(Checks.section, Checks)) for one in round_.ranks)
    records = {rank: record for rank, record in sections if record is not None}
    distinct: dict[object, Finding] = {}
    for record in records.values():
        for finding in record.findings:
            distinct.setdefault((finding.id, finding.origin, finding.module), finding)
    found = list(distinct.values())
    settled = {finding.id for finding in found}.union(*(one.silenced for one in records.values()))
    for check, compare in _COMPARISONS.items():
        ranks = [
            replicas.Rank(rank, outcome.prints)
            for rank, record in records.items()
            for outcome in record.outcomes
            if outcome.name == check and outcome.prints is not None
        ]
        answer = next(filter(None, (compare(ranks[0], other) for other in ranks[1:])), None)
        if answer is not None and answer.id not in settled:
            found.append(answer)
    return [cut_to_length(finding) for finding in by_harm(found)]
