"""Sorts bundles into distributed runs, from what each rank knew alone.

torchrun's default run id and port repeat from run to run, so ids are not enough. But a rank has one
process at a time, a node has one launcher, and every launcher starts before any rank does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from .first_failure import FirstFailure, judge
from .rank_bundles import MAX_RANKS, RankBundle

_CLOCK_SKEW_SECONDS = 10.0
# A rank may fail before a slower node has started its own.
_START_SPREAD_SECONDS = 2.0
_OPEN_ROUNDS = 3


class Round:
    """The ranks that started together: a run until its first restart, or between two."""

    def __init__(self, earliest: RankBundle) -> None:
        self.bundles: list[RankBundle] = []
        self.info = earliest.info
        self._first_end = earliest.info.time
        self._processes: dict[int, str] = {}
        self._launchers: dict[int | None, tuple[str | None, int]] = {}
        self.add(earliest)

    def add(self, bundle: RankBundle) -> None:
        info = bundle.info
        self.bundles.append(bundle)
        self._first_end = min(self._first_end, info.time)
        self._processes[bundle.rank] = info.process
        if info.launcher is not None:
            self._launchers[info.node] = (info.launcher, info.restart)

    def admits(self, bundle: RankBundle) -> bool:
        """For a bundle that started no earlier than those that are here."""
        info = bundle.info
        if info.id != self.info.id:
            return False
        if bundle.rank in self._processes:
            return self._processes[bundle.rank] == info.process
        if info.launcher is not None and info.node in self._launchers:
            return self._launchers[info.node] == (info.launcher, info.restart)
        if info.launcher is not None and info.launcher == self.info.launcher:
            return info.restart == self.info.restart
        skew = 0.0 if info.host == self.info.host else _CLOCK_SKEW_SECONDS
        if (info.launcher_started or 0.0) > self.info.started + skew:
            return False
        # Each node counts its own restarts, so another count is only a hint.
        spread = _START_SPREAD_SECONDS if info.restart == self.info.restart else 0.0
        return info.started <= self._first_end + skew + spread

    @cached_property
    def ranks(self) -> list[RankBundle]:
        """One bundle for each rank, in the order of ranks."""
        by_rank: dict[int, list[RankBundle]] = defaultdict(list)
        for bundle in sorted(self.bundles, key=lambda bundle: bundle.info.time):
            by_rank[bundle.rank].append(bundle)
        return [_last_word(by_rank[rank]) for rank in sorted(by_rank)]

    @cached_property
    def world_size(self) -> int:
        return min(max(self.info.world_size or 0, max(self._processes) + 1), MAX_RANKS)

    @cached_property
    def missing(self) -> list[int]:
        return [rank for rank in range(self.world_size) if rank not in self._processes]

    @cached_property
    def first_failure(self) -> FirstFailure:
        return judge(self.ranks, self.missing)


def _last_word(exports: list[RankBundle]) -> RankBundle:
    """An error that the rank trained on from did not end it; one in its clean-up came second."""
    last = exports[-1]
    at_the_end = (
        bundle for bundle in exports if bundle.failed and bundle.info.step == last.info.step
    )
    return next(at_the_end, last)


class Run:
    def __init__(self, rounds: list[Round]) -> None:
        self.rounds = sorted(rounds, key=lambda round_: round_.info.started)
        bundles = (bundle for round_ in rounds for bundle in round_.bundles)
        self.bundles = sorted(bundles, key=lambda bundle: (len(bundle.name), bundle.name))
        self.name = f"run-{self.bundles[0].flat_name.rpartition('--')[2]}"
        # The folder that several nodes' outputs were copied into.
        self.gathered_in: Path | None = None

    @property
    def is_one_process(self) -> bool:
        """torchrun with one rank, whose bundles need no page to compare them."""
        return all(bundle.info.world_size == 1 for bundle in self.bundles)

    @cached_property
    def first_round(self) -> Round:
        """The first in which something failed."""
        failed = (round_ for round_ in self.rounds if any(bundle.failed for bundle in round_.ranks))
        return next(failed, self.rounds[-1])

    @property
    def first(self) -> RankBundle:
        """The bundle to read first."""
        return self.first_round.first_failure.bundle


def started_together(a: RankBundle, b: RankBundle) -> bool:
    earlier, later = sorted((a, b), key=lambda bundle: bundle.info.started)
    return Round(earlier).admits(later)


def group_runs(bundles: Iterable[RankBundle]) -> list[Run]:
    """Rounds that share a launcher are one run."""
    runs: list[tuple[set[str], list[Round]]] = []
    for round_ in _rounds(bundles):
        launchers = {
            bundle.info.launcher for bundle in round_.bundles if bundle.info.launcher is not None
        }
        rounds = [round_]
        for run in [run for run in runs if run[0] & launchers]:
            runs.remove(run)
            launchers |= run[0]
            rounds += run[1]
        runs.append((launchers, rounds))
    return [Run(rounds) for _, rounds in runs]


def run_with(name: str, bundles: Iterable[RankBundle]) -> Run | None:
    """The run that holds the bundle of this name."""
    runs = group_runs(bundles)
    return next((run for run in runs if any(bundle.name == name for bundle in run.bundles)), None)


def _rounds(bundles: Iterable[RankBundle]) -> list[Round]:
    by_id: dict[str, list[Round]] = defaultdict(list)
    for bundle in sorted(bundles, key=lambda bundle: bundle.info.started):
        rounds = by_id[bundle.info.id]
        fitting = [round_ for round_ in reversed(rounds[-_OPEN_ROUNDS:]) if round_.admits(bundle)]
        if fitting:
            max(fitting, key=lambda round_: round_.info.restart == bundle.info.restart).add(bundle)
        else:
            rounds.append(Round(bundle))
    return [round_ for rounds in by_id.values() for round_ in rounds]
