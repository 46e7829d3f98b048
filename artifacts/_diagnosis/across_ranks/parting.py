"""Where each rank stands at the point where the ranks' collectives part."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from ..._records.collectives import Activity, Collective, Collectives
from ..._records.site import Site
from ..._storage.ranks.rank_bundles import RankBundle
from ..._storage.ranks.runs import Round
from .alignment import Alignment, Lane, align, content_of, records_of
from .control import Stack


@dataclass(eq=False)
class Side:
    """Ranks that did the same there. The other fields are those of the first."""

    bundle: RankBundle
    record: Collectives
    # None if they never started that collective.
    call: Collective | None
    # Of the call, else of where they failed. Empty if they came to their end.
    stack: Stack
    # Of their collective before it.
    previous: Stack
    ranks: list[int] = field(default_factory=list)

    @property
    def has_finished(self) -> bool:
        return self.call is None and not self.bundle.failed

    @property
    def has_gone_on(self) -> bool:
        """gloo may let one side of a mismatch return."""
        return self.call is not None and any(
            later.group == self.call.group and later.number > self.call.number
            for later in self.record.calls
        )

    def count(self, activity: Activity, stack: Stack) -> int:
        tallies = (tally for tally in self.record.tallies if tally.activity == activity)
        return sum(tally.count for tally in tallies if self.record.stack_of(tally) == stack)


@dataclass
class Parting:
    alignment: Alignment
    number: int
    # Those that called something come first.
    sides: list[Side]

    @property
    def callers(self) -> list[Side]:
        return [side for side in self.sides if side.call is not None]

    @property
    def absent(self) -> list[Side]:
        return [side for side in self.sides if side.call is None]


def partings(round_: Round) -> list[Parting]:
    """One for each process group in which the ranks part, if the start of that was kept."""
    found = []
    for alignment in align(round_):
        if alignment.parts_at is not None and (number := _first_slip(alignment)) is not None:
            found.append(Parting(alignment, number, sides_at(round_, alignment, number)))
    return [parting for parting in found if parting.callers and len(parting.sides) > 1]


def _first_slip(alignment: Alignment) -> int | None:
    """A stray collective may pair with another of its kind, and leave its rank one behind."""
    last = first = alignment.parts_at or 0
    while len({_moment(lane, first - 1) for lane in alignment.lanes} - {None}) > 1:
        first -= 1
    numbers: dict[Hashable, int] = {}
    for lane in alignment.lanes:
        earliest = {_moment(lane, number): number for number in range(last, first - 1, -1)}
        for moment, number in earliest.items():
            if moment is not None and numbers.setdefault(moment, number) != number:
                is_kept = first == 1 or len(alignment.calls_at(first - 1)) == len(alignment.lanes)
                return first if is_kept else None
    # Ranks may also meet from different lines on purpose.
    return last


def _moment(lane: Lane, number: int) -> Hashable:
    return (lane.stack_at(number), lane.calls[number].step) if number in lane.calls else None


def sides_at(round_: Round, alignment: Alignment, number: int) -> list[Side]:
    bundles, records = {bundle.rank: bundle for bundle in round_.ranks}, records_of(round_)
    sides: dict[Hashable, Side] = {}
    for lane in alignment.lanes:
        call = lane.calls.get(number)
        if call is None and not (lane.never_started(number) and lane.group.total == number - 1):
            continue
        previous = lane.stack_at(number - 1)
        for rank in lane.ranks:
            bundle = bundles[rank]
            stack = lane.stack_at(number) if call else _where_it_failed(bundle)
            what = (call.op, call.root, content_of(call)) if call else bundle.failed
            side = Side(bundle, records[rank], call, stack, previous)
            sides.setdefault((what, stack), side).ranks.append(rank)
    for side in sides.values():
        side.ranks.sort()
    return sorted(sides.values(), key=lambda side: (side.call is None, side.ranks[0]))


def _where_it_failed(bundle: RankBundle) -> Stack:
    own = (frame for frame in bundle.frames if frame.user)
    return tuple(Site(frame.file, frame.line or 0, function=frame.function) for frame in own)
