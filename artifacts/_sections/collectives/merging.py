"""One history for each process group, from our log and torch's flight recorder.

The log knows what Python called, on which line and at which step, and outlives the process. The
flight recorder knows what native code started, and what completed. Either may be missing.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from ..._host.sites import Site
from ..._process.collective_log import CollectiveLog, Entry, PlaceNote
from ..._records.collectives import Collective, Group
from .flight_records import FlightRecord

_MOST_FROM_ONE_ENTRY = 512


@dataclass
class Started:
    call: Collective
    frames: tuple[Site, ...]
    # Orders a rank's collectives across its groups.
    time: float
    # Whether the call that waited for it is known to have returned.
    has_returned: bool = False


@dataclass
class History:
    group: Group
    started: list[Started] = field(default_factory=list)
    # The backend's count at the log's end.
    sequence: int = 0


def frames_of(place: PlaceNote | None) -> tuple[Site, ...]:
    return tuple(Site(*frame) for frame in place.frames) if place else ()


def from_log(log: CollectiveLog, records: list[FlightRecord]) -> list[History]:
    """By the groups' indexes in the log."""
    notes, places = log.notes()
    histories, uses = [], Counter[str]()
    for index, note in enumerate(notes):
        # Names begin anew after `destroy_process_group`.
        uses[note.name] += 1
        name = note.name if uses[note.name] == 1 else f"{note.name}#{uses[note.name]}"
        total, sequence, _ = log.progress(index)
        histories.append(History(Group(name, note.backend, note.ranks, total), [], sequence))
    by_name = _by_group(records)
    latest = {note.name: index for index, note in enumerate(notes)}
    flown = {index: by_name.get(name, {}) for name, index in latest.items()}
    for entry in log.entries():
        place = None if entry.place is None else places[entry.place]
        history = histories[entry.group]
        for offset in range(max(0, entry.length - _MOST_FROM_ONE_ENTRY), entry.length):
            record = flown.get(entry.group, {}).get(entry.sequence + offset)
            history.started.append(_joined(history.group, entry, offset, place, record))
    for index, of_group in flown.items():
        _add_later(histories[index], of_group)
    return histories


def _joined(
    group: Group, entry: Entry, offset: int, place: PlaceNote | None, record: FlightRecord | None
) -> Started:
    call = Collective(group.name, entry.number + offset, step=entry.step)
    if place is not None:
        call.op, call.purpose = place.op, place.purpose
        if place.purpose == "model-check" and offset:
            call.op = "broadcast"  # Of the shapes, after the counts were gathered.
    if entry.root is not None:
        call.root = dict(enumerate(group.ranks or ())).get(entry.root, entry.root)
    if entry.tensors is not None:
        call.sizes = [list(shape) for shape, _ in entry.tensors]
        call.dtypes = [dtype for _, dtype in entry.tensors]
    elif record is not None:
        call.op, call.sizes, call.dtypes = record.op, record.sizes, record.dtypes
    call.completed = True if entry.blocks else record.is_done if record else None
    frames = frames_of(place) or (record.frames if record else ())
    return Started(call, frames, entry.time, has_returned=entry.blocks and entry.tensors is None)


def _add_later(history: History, records: dict[int, FlightRecord]) -> None:
    for sequence, record in records.items():
        if sequence > history.sequence:
            history.group.total += 1
            history.started.append(_started(history.group, history.group.total, record))


def from_flight_records(
    records: list[FlightRecord], members: dict[str, list[int] | None]
) -> list[History]:
    """For a rank without a supervisor. A group whose numbers are in doubt has no calls."""
    histories = []
    for name, by_sequence in _by_group(records).items():
        if name not in members:
            continue
        of_group = list(by_sequence.values())
        group = Group(name, of_group[0].backend, members[name])
        histories.append(History(group))
        # gloo counts sends and receives too, and does not record them.
        if of_group[0].follows_all:
            first = 1
        elif all(later - earlier == 1 for earlier, later in pairwise(by_sequence)):
            first = of_group[0].sequence
        else:
            group.is_open = True
            continue
        histories[-1].started = [_started(group, *each) for each in enumerate(of_group, first)]
        group.total = first + len(of_group) - 1
    return histories


def _started(group: Group, number: int, record: FlightRecord) -> Started:
    call = Collective(group.name, number, record.op, record.purpose, record.sizes, record.dtypes)
    call.completed = record.is_done
    return Started(call, record.frames, record.time)


def _by_group(records: list[FlightRecord]) -> dict[str, dict[int, FlightRecord]]:
    """By name and sequence number. Of several groups that had one name, the last."""
    groups: dict[str, dict[int, FlightRecord]] = defaultdict(dict)
    for record in records:
        of_group = groups[record.group]
        if record.sequence < next(reversed(of_group), 0):
            of_group.clear()
        of_group[record.sequence] = record
    return groups
