"""Sorts bundles into distributed runs, from what each rank knew alone.

torchrun's default run id and port repeat from run to run, so ids are not enough. But a rank has one
process at a time, a node has one launcher, and every launcher starts before any rank does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from .first_failure import FirstFailure, judge
from .rank_bundles import MAX_RANKS, RankBundle

_CLOCK_SKEW_SECONDS = 10.0
# A rank may fail before a slower node has started its own.
_START_SPREAD_SECONDS = 2.0
_OPEN_ROUNDS = 3


class Round:
    """The ranks that started together: a run until its first restart, or between two."""

    def __init__(self, earliest: RankBundle) -> None:
        self.members: list[RankBundle] = []
        self.place = earliest.place
        self._first_end = earliest.place.time
        self._processes: dict[int, str] = {}
        self._launchers: dict[int | None, tuple[str | None, int]] = {}
        self.add(earliest)

    def add(self, member: RankBundle) -> None:
        place = member.place
        self.members.append(member)
        self._first_end = min(self._first_end, place.time)
        self._processes[member.rank] = place.process
        if place.launcher is not None:
            self._launchers[place.node] = (place.launcher, place.restart)

    def admits(self, member: RankBundle) -> bool:
        """For a member that started no earlier than those that are here."""
        place = member.place
        if place.id != self.place.id:
            return False
        if member.rank in self._processes:
            return self._processes[member.rank] == place.process
        if place.launcher is not None and place.node in self._launchers:
            return self._launchers[place.node] == (place.launcher, place.restart)
        if place.launcher is not None and place.launcher == self.place.launcher:
            return place.restart == self.place.restart
        skew = 0.0 if place.host == self.place.host else _CLOCK_SKEW_SECONDS
        if (place.launcher_started or 0.0) > self.place.started + skew:
            return False
        # Each node counts its own restarts, so another count is only a hint.
        spread = _START_SPREAD_SECONDS if place.restart == self.place.restart else 0.0
        return place.started <= self._first_end + skew + spread

    @cached_property
    def ranks(self) -> list[RankBundle]:
        """One bundle for each rank, in the order of ranks."""
        by_rank: dict[int, list[RankBundle]] = defaultdict(list)
        for member in sorted(self.members, key=lambda member: member.place.time):
            by_rank[member.rank].append(member)
        return [_last_word(by_rank[rank]) for rank in sorted(by_rank)]

    @cached_property
    def world_size(self) -> int:
        return min(max(self.place.world_size or 0, max(self._processes) + 1), MAX_RANKS)

    @cached_property
    def missing(self) -> list[int]:
        return [rank for rank in range(self.world_size) if rank not in self._processes]

    @cached_property
    def verdict(self) -> FirstFailure:
        return judge(self.ranks, self.missing)


def _last_word(exports: list[RankBundle]) -> RankBundle:
    """An error that the rank trained on from did not end it; one in its clean-up came second."""
    last = exports[-1]
    at_the_end = (each for each in exports if each.failed and each.place.step == last.place.step)
    return next(at_the_end, last)


class Run:
    def __init__(self, rounds: list[Round]) -> None:
        self.rounds = sorted(rounds, key=lambda each: each.place.started)
        members = (member for each in rounds for member in each.members)
        self.members = sorted(members, key=lambda member: (len(member.name), member.name))
        self.name = f"run-{self.members[0].name}"

    @property
    def is_one_process(self) -> bool:
        """torchrun with one rank, whose bundles need no page to compare them."""
        return all(member.place.world_size == 1 for member in self.members)

    @cached_property
    def first_round(self) -> Round:
        """The first in which something failed."""
        failed = (each for each in self.rounds if any(member.failed for member in each.ranks))
        return next(failed, self.rounds[-1])

    @property
    def first(self) -> RankBundle:
        """The bundle to read first."""
        return self.first_round.verdict.member


def started_together(a: RankBundle, b: RankBundle) -> bool:
    earlier, later = sorted((a, b), key=lambda member: member.place.started)
    return Round(earlier).admits(later)


def group_runs(members: Iterable[RankBundle]) -> list[Run]:
    """Rounds that share a launcher are one run."""
    runs: list[tuple[set[str], list[Round]]] = []
    for each in _rounds(members):
        launchers = {m.place.launcher for m in each.members if m.place.launcher is not None}
        rounds = [each]
        for run in [run for run in runs if run[0] & launchers]:
            runs.remove(run)
            launchers |= run[0]
            rounds += run[1]
        runs.append((launchers, rounds))
    return [Run(rounds) for _, rounds in runs]


def run_with(name: str, members: Iterable[RankBundle]) -> Run | None:
    """The run that holds the bundle of this name."""
    runs = group_runs(members)
    return next((run for run in runs if any(each.name == name for each in run.members)), None)


def _rounds(members: Iterable[RankBundle]) -> list[Round]:
    by_id: dict[str, list[Round]] = defaultdict(list)
    for member in sorted(members, key=lambda member: member.place.started):
        rounds = by_id[member.place.id]
        fitting = [each for each in reversed(rounds[-_OPEN_ROUNDS:]) if each.admits(member)]
        if fitting:
            max(fitting, key=lambda each: each.place.restart == member.place.restart).add(member)
        else:
            rounds.append(Round(member))
    return [each for rounds in by_id.values() for each in rounds]
