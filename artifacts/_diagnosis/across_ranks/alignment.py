"""Lays the ranks' collectives side by side, and finds where they part."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakKeyDictionary

from ..._records.collectives import Collective, Collectives, Group
from ..._records.site import Site
from ..._storage.ranks.runs import Round


@dataclass(eq=False)
class Lane:
    """The ranks of one group whose last collectives are the same."""

    # That of the first of the ranks.
    record: Collectives
    group: Group
    # By their numbers.
    calls: dict[int, Collective]
    ranks: list[int] = field(default_factory=list)

    def stack_at(self, number: int) -> tuple[Site, ...]:
        """The user's frames, outermost first."""
        return self.record.stack_of(self.calls[number]) if number in self.calls else ()

    def never_started(self, number: int) -> bool:
        """A number that is not in `calls` may also be too old to have been kept."""
        return number > self.group.total and not self.group.is_open


@dataclass(eq=False)
class Alignment:
    """One process group. Its nth collective must be the same call on every member."""

    name: str
    # None for every rank of the run.
    members: list[int] | None
    # In the order of their lowest ranks.
    lanes: list[Lane]
    # The members that left no record of their collectives.
    unknown: list[int]

    @cached_property
    def numbers(self) -> list[int]:
        return sorted({number for lane in self.lanes for number in lane.calls})

    def calls_at(self, number: int) -> list[Collective]:
        return [lane.calls[number] for lane in self.lanes if number in lane.calls]

    @cached_property
    def parts_at(self) -> int | None:
        """The first collective that differs between the ranks, or that only some started."""
        parting = None
        for number in reversed(self.numbers):
            calls = self.calls_at(number)
            if any(lane.never_started(number) for lane in self.lanes) or not are_alike(calls):
                parting = number
            elif len(calls) == len(self.lanes) and all(call.completed for call in calls):
                break  # Whatever differed before this, the ranks got over it.
        return parting


def are_alike(calls: list[Collective]) -> bool:
    contents = {content_of(call) for call in calls if call.sizes}
    ops, roots = {call.op for call in calls if call.op}, {call.root for call in calls} - {None}
    return max(len(contents), len(ops), len(roots)) <= 1


def content_of(call: Collective) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """A backend moves flat memory, so only the number of values has to agree."""
    return tuple(map(math.prod, call.sizes)), tuple(call.dtypes)


_records: WeakKeyDictionary[Round, dict[int, Collectives]] = WeakKeyDictionary()
_alignments: WeakKeyDictionary[Round, list[Alignment]] = WeakKeyDictionary()


def records_of(round_: Round) -> dict[int, Collectives]:
    """By rank. Ranks whose files are the same share one object."""
    if round_ not in _records:
        parsed: dict[str | None, Collectives | None] = {None: None}
        found = _records[round_] = {}
        for bundle in round_.ranks:
            text = bundle.reader.read_text("data/collectives.json")
            if text not in parsed:
                parsed[text] = bundle.section("collectives", Collectives)
            if (record := parsed[text]) is not None:
                found[bundle.rank] = record
    return _records[round_]


def align(round_: Round) -> list[Alignment]:
    """One for each process group that any rank used; those in which the ranks part come first."""
    if round_ not in _alignments:
        records = records_of(round_)
        lanes = _lanes_by_group(records)
        aligned = [_aligned(of_group, records, round_.world_size) for of_group in lanes]
        _alignments[round_] = sorted(aligned, key=lambda one: (one.parts_at is None, one.name))
    return _alignments[round_]


def _lanes_by_group(records: dict[int, Collectives]) -> list[list[Lane]]:
    sharing: dict[int, list[int]] = {}
    for rank, record in records.items():
        sharing.setdefault(id(record), []).append(rank)
    lanes: dict[Hashable, dict[Hashable, Lane]] = {}
    for ranks in sharing.values():
        record = records[ranks[0]]
        stacks: dict[int | None, Hashable] = dict(enumerate(map(_places, record.stacks)))
        for group in record.groups:
            calls = {call.number: call for call in record.calls if call.group == group.name}
            history = tuple(
                (number, call.op, call.root, str(call.sizes), *call.dtypes, stacks.get(call.stack))
                for number, call in calls.items()
            )
            of_group = lanes.setdefault((group.name, *(group.ranks or ())), {})
            key = group.total, group.is_open, history
            of_group.setdefault(key, Lane(record, group, calls)).ranks += ranks
    return [list(of_group.values()) for of_group in lanes.values()]


def _places(stack: list[Site]) -> Hashable:
    return tuple((site.file, site.line) for site in stack)


def _aligned(lanes: list[Lane], records: dict[int, Collectives], world_size: int) -> Alignment:
    group = lanes[0].group
    members = group.ranks or range(world_size)
    seen = {rank for lane in lanes for rank in lane.ranks}
    # A member whose record does not know the group has started nothing in it.
    if idle := [rank for rank in members if rank in records and rank not in seen]:
        lanes.append(Lane(records[idle[0]], Group(group.name, group.backend), {}, idle))
    for lane in lanes:
        lane.ranks.sort()
    lanes.sort(key=lambda lane: lane.ranks[0])
    unknown = [rank for rank in members if rank not in records]
    return Alignment(group.name, group.ranks, lanes, unknown)
