"""Which rank brought a run down."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

from .rank_bundles import STOPPED, RankBundle

# A peer may notice a death a moment before the dead rank's supervisor does.
_NOTICE_SECONDS = 0.5

Kind = Literal["failed", "stopped", "absent", "odd", "alike", "non-finite", "healthy"]


@dataclass(frozen=True)
class FirstFailure:
    kind: Kind
    # The bundle to read first; if the suspects left none, a rank that waited for them.
    member: RankBundle
    suspects: list[int]


def grouped(
    members: Iterable[RankBundle], key: Callable[[RankBundle], Hashable]
) -> list[list[RankBundle]]:
    groups: dict[Hashable, list[RankBundle]] = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return list(groups.values())


def judge(ranks: list[RankBundle], missing: list[int]) -> FirstFailure:
    """A rank's own error comes before any that a peer can cause, whatever the clocks say."""
    in_order = sorted(ranks, key=lambda member: (member.place.time, member.rank))
    failed = [member for member in in_order if member.failed]
    if not failed:
        first = min(ranks, key=lambda member: member.precedence)
        if (step := first.place.bad_loss_step) is None:
            return FirstFailure("healthy", first, [])
        return FirstFailure(
            "non-finite", first, [m.rank for m in ranks if m.place.bad_loss_step == step]
        )
    if own := [member for member in failed if member.failed_by_itself]:
        first = min(own, key=lambda member: member.precedence)
        return FirstFailure("failed", first, [first.rank])
    stopped = [member for member in failed if member.place.symptom == STOPPED]
    waiting = [member for member in failed if member.place.symptom != STOPPED]
    ended = [member for member in in_order if not member.failed]
    absent = sorted([*missing, *(member.rank for member in ended)])
    if absent and len(absent) <= len(failed):
        return FirstFailure("absent", (ended or waiting or stopped)[0], absent)
    if stopped and (not waiting or stopped[0].place.time < waiting[0].place.time + _NOTICE_SECONDS):
        return FirstFailure("stopped", stopped[0], [stopped[0].rank])
    if odd := _odd_ones(failed):
        return FirstFailure("odd", odd[0], sorted(member.rank for member in odd))
    return (
        FirstFailure("absent", failed[0], absent)
        if absent
        else FirstFailure("alike", failed[0], [])
    )


def _odd_ones(failed: list[RankBundle]) -> list[RankBundle]:
    """Those that the others wait for, else the fewest, else those that ran ahead."""
    known = [member for member in failed if member.stack]
    groups = grouped(known, lambda member: (member.stack, member.place.step or 0))
    if len(groups) < 2:
        unknown = [member for member in failed if not member.stack]
        return unknown if len(unknown) <= len(known) else []
    elsewhere = [group for group in groups if not any(m.is_in_a_collective for m in group)]
    return max(elsewhere or groups, key=lambda group: (-len(group), _progress(group[0])))


def _progress(member: RankBundle) -> tuple[int, bool, list[int]]:
    return member.place.step or 0, member.place.mid_step, [line for _, line, _ in member.stack]
