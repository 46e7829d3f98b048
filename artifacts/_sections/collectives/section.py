"""data/collectives.json, of this process or of a dead one."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from ..._containment import Unavailable
from ..._host.sites import Site
from ..._host.user_files import relative_name
from ..._process import link
from ..._process.collective_log import CollectiveLog
from ..._records import site
from ..._records.collectives import Activity, Collective, Collectives, Tally, WrappedParameter
from ..._records.failure import Failure, Frame
from ..._scene.scene import Captured, Scene
from . import flight_records
from .merging import History, Started, frames_of, from_flight_records, from_log

_NO_GROUP = "the run made no process group of several ranks"
_MOST_CALLS, _LEAST_OF_A_GROUP, _MOST_TALLIES = 64, 8, 64


def capture(scene: Scene) -> Captured:
    log = link.collective_log()
    if log is not None:
        if log.seat is None:
            raise Unavailable(_NO_GROUP)
        histories = from_log(log, flight_records.of_this_process())
    elif not (histories := from_flight_records(flight_records.of_this_process(), _members())):
        raise Unavailable("torch's flight recorder has no collective of several ranks")
    return Captured(_Recording(scene).record(histories, log))


def of_dead_rank(
    scene: Scene, log: CollectiveLog, variables: Mapping[str, str], started: float
) -> Captured:
    if log.seat is None:
        raise Unavailable(_NO_GROUP)
    notes, places = log.notes()
    records, problem = [], ""
    if any("nccl" in note.backend for note in notes):
        try:
            records = flight_records.of_dead_rank(log.seat[0], variables, started)
        except flight_records.UnreadableDump as reason:
            problem = f"NCCL's dump was not read, since the file {reason}."
    histories, recording = from_log(log, records), _Recording(scene)
    inside, awaited = log.inside
    step = (scene.result(Failure) or Failure()).step or 0
    for index, history in enumerate(histories):
        group, progress = history.group, log.progress(index)
        if any(record.group == group.name for record in records):
            continue
        group.is_open = progress.has_gaps or (inside is not None and awaited in (None, index))
        if inside is not None and index == awaited:
            place = places[inside]
            if recording.has_ended_at(frames := frames_of(place)):
                group.total += 1
                call = Collective(group.name, group.total, place.op, place.purpose, step=step)
                history.started.append(Started(call, frames, log.inside_since))
    _add_functional(scene, histories, step)
    return Captured(replace(recording.record(histories, log), note=problem))


def _add_functional(scene: Scene, histories: list[History], step: int) -> None:
    """DTensor starts collectives in native code, so only the stack shows one under way."""
    stacks = (scene.result(Failure) or Failure()).stacks
    inside = [one.frames for one in stacks if any(_is_functional(frame) for frame in one.frames)]
    if not inside or any(history.group.is_open for history in histories):
        return
    for history in histories:
        history.group.is_open = True
    if len(histories) == 1:
        own = (frame for frame in inside[0] if frame.user)
        frames = tuple(Site(frame.file, frame.line or 0, frame.function) for frame in own)
        group = histories[0].group
        group.total += 1
        call = Collective(group.name, group.total, step=step)
        histories[0].started.append(Started(call, frames, time.time()))


def _is_functional(frame: Frame) -> bool:
    return frame.file.endswith("_functional_collectives.py")


def _members() -> dict[str, list[int] | None]:
    """By the groups' names. The default group is known even after it was destroyed."""
    members: dict[str, list[int] | None] = {"0": None}
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    with suppress(AttributeError, RuntimeError, ValueError):
        if c10d is not None:
            world_size = c10d.get_world_size()
            for group, ranks in c10d._world.pg_group_ranks.items():
                members[group.group_name] = None if len(ranks) == world_size else sorted(ranks)
            return members if world_size > 1 else {}
    return members


class _Recording:
    def __init__(self, scene: Scene) -> None:
        self._root = scene.project_root
        self._failure = scene.result(Failure)
        self._ends = set() if self._failure is None else _innermost_lines(self._failure)
        self._stacks: dict[tuple[site.Site, ...], int] = {}

    def _named(self, frames: tuple[Site, ...]) -> tuple[site.Site, ...]:
        return tuple(
            site.Site(relative_name(file, self._root), line, function=function)
            for file, line, function in frames
        )

    def _index(self, frames: tuple[Site, ...]) -> int | None:
        return self._stacks.setdefault(self._named(frames), len(self._stacks)) if frames else None

    def has_ended_at(self, frames: tuple[Site, ...]) -> bool:
        """Whether the failure is on this line of the user's."""
        return any((last.file, last.line) in self._ends for last in self._named(frames[-1:]))

    def record(self, histories: list[History], log: CollectiveLog | None) -> Collectives:
        every = sorted((one for each in histories for one in each.started), key=lambda s: s.time)
        self._doubt_the_last(every)
        kept = {id(one) for one in every[-_MOST_CALLS:]}
        kept.update(id(one) for history in histories for one in _telling(history.started))
        groups = (history.group for history in histories)
        record = Collectives([group for group in groups if group.total or group.is_open])
        for one in every:
            if id(one) in kept:
                one.call.stack = self._index(one.frames)
                record.calls.append(one.call)
        if earlier := [one.time for one in every if one.time < every[-1].time]:
            record.seconds_before_last = int(every[-1].time - earlier[-1])
        if log is not None:
            record.tallies = self._tallies(log)
            latest = (call for call in record.calls if call.step == record.calls[-1].step)
            if any(call.purpose in ("model-check", "weights") for call in latest):
                record.wrapped = [
                    WrappedParameter(name, list(shape), dtype, kind)
                    for name, shape, dtype, kind in log.model
                ]
        record.stacks = [list(stack) for stack in self._stacks]
        return record

    def _doubt_the_last(self, every: list[Started]) -> None:
        """Both sources take a wait that ended in an error, or never, for one that went well."""
        if every and self._failure is not None and not every[-1].has_returned:
            last = every[-1]
            if self.has_ended_at(last.frames):
                last.call.completed = False
            elif last.call.completed and not (last.frames and self._ends):
                last.call.completed = None

    def _tallies(self, log: CollectiveLog) -> list[Tally]:
        counts = Counter[tuple[Activity, tuple[Site, ...]]]()
        for place, count in zip(log.notes()[1], log.counts, strict=False):
            if place.activity != "collective" and place.frames and count:
                counts[place.activity, frames_of(place)] += count
        return [
            Tally(activity, self._index(frames), count)
            for (activity, frames), count in counts.most_common(_MOST_TALLIES)
        ]


def _innermost_lines(failure: Failure) -> set[tuple[str, int | None]]:
    """The user's: one for each thread, or for an error and for each that it came after."""
    stacks, error = [stack.frames for stack in failure.stacks], failure.exception
    while error is not None:
        stacks.append(error.frames)
        error = error.cause or error.context
    own = ([frame for frame in frames if frame.user] for frames in stacks)
    return {(frames[-1].file, frames[-1].line) for frames in own if frames}


def _telling(started: list[Started]) -> list[Started]:
    """A group's last, and those around the first that is pending: NCCL queues far ahead of it."""
    pending = next((i for i, one in enumerate(started) if one.call.completed is False), None)
    around = [] if pending is None else started[max(0, pending - 2) :][:_LEAST_OF_A_GROUP]
    return [*around, *started[-_LEAST_OF_A_GROUP:]]
