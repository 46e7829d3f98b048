"""Which rank brought a run down."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

from .rank_bundles import RankBundle

# A peer may notice a death a moment before the dead rank's supervisor does.
_NOTICE_SECONDS = 0.5

Verdict = Literal[
    "failed", "out-of-step", "stopped", "absent", "odd", "alike", "non-finite", "healthy"
]


@dataclass(frozen=True)
class FirstFailure:
    kind: Verdict
    # The bundle to read first; if the suspects left no failure, a rank that waited for them.
    bundle: RankBundle
    suspects: list[int]


def grouped(
    bundles: Iterable[RankBundle], key: Callable[[RankBundle], Hashable]
) -> list[list[RankBundle]]:
    groups: dict[Hashable, list[RankBundle]] = defaultdict(list)
    for bundle in bundles:
        groups[key(bundle)].append(bundle)
    return list(groups.values())


def judge(ranks: list[RankBundle], missing: list[int]) -> FirstFailure:
    """A rank's own error comes before any that a peer can cause, whatever the clocks say."""
    in_order = sorted(ranks, key=lambda bundle: (bundle.info.time, bundle.rank))
    failed = [bundle for bundle in in_order if bundle.failed]
    if not failed:
        first = min(ranks, key=lambda bundle: bundle.precedence)
        if (step := first.info.bad_loss_step) is None:
            return FirstFailure("healthy", first, [])
        sources = [bundle.rank for bundle in ranks if bundle.info.bad_loss_step == step]
        return FirstFailure("non-finite", first, sources)
    if own := [bundle for bundle in failed if bundle.failed_by_itself]:
        first = min(own, key=lambda bundle: bundle.precedence)
        return FirstFailure("failed", first, [first.rank])
    # Which rank notices a mismatch says nothing of which one is wrong.
    if noticed := [bundle for bundle in failed if bundle.info.symptom == "out-of-step"]:
        return FirstFailure("out-of-step", noticed[0], [])
    stopped = [bundle for bundle in failed if bundle.info.symptom == "stopped"]
    waiting = [bundle for bundle in failed if bundle.info.symptom != "stopped"]
    ended = [bundle for bundle in in_order if not bundle.failed]
    absent = sorted([*missing, *(bundle.rank for bundle in ended)])
    if absent and len(absent) <= len(failed):
        return FirstFailure("absent", (waiting or stopped)[0], absent)
    if stopped and (not waiting or stopped[0].info.time < waiting[0].info.time + _NOTICE_SECONDS):
        return FirstFailure("stopped", stopped[0], [stopped[0].rank])
    known = [bundle for bundle in failed if bundle.stack]
    places = grouped(known, lambda bundle: (bundle.stack, bundle.info.step or 0))
    if len(places) < 2:
        unknown = [bundle for bundle in failed if not bundle.stack]
        odd = unknown if len(unknown) <= len(known) else []
    elif not (odd := _odd_ones(places)):
        return FirstFailure("out-of-step", (waiting or stopped)[0], [])
    if odd:
        return FirstFailure("odd", odd[0], sorted(bundle.rank for bundle in odd))
    return FirstFailure("absent" if absent else "alike", failed[0], absent)


def _odd_ones(places: list[list[RankBundle]]) -> list[RankBundle]:
    """Those that the others wait for, else the fewest, if no others are as few."""
    elsewhere = [group for group in places if not any(one.is_in_a_collective for one in group)]
    fewest, *rest = sorted(elsewhere or places, key=len)
    return fewest if not rest or len(fewest) < len(rest[0]) else []
