"""The processes below the script or command that have joined: their questions and their ends."""

from __future__ import annotations

import shlex
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from ..._containment import contained
from ..._export.plan import Plan
from ..._process.standard_streams import stream_identity
from .early_finishers import EarlyFinishers
from .exit_status import ExitWatch
from .obituaries import Obituaries, Obituary
from .reception import Reception
from .script_output import ScriptOutput
from .watched import Watched

# Each takes five descriptors, and `select` knows 1,024.
_MOST_AT_ONCE = 128
_LONGEST_COMMAND = 4000
# A healthy program ends its helpers with these too.
STOPS = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP)


@dataclass
class _Member:
    watched: Watched
    exit: ExitWatch
    plan: Plan
    folder: str
    # If we collected it ourselves.
    status: int | None = None


class Descendants:
    def __init__(self, plan: Plan, output: ScriptOutput, hang_timeout: float | None) -> None:
        self._plan, self._output, self._hang_timeout = plan, output, hang_timeout
        self._reception = Reception()
        self._members: dict[int, _Member] = {}
        self._newcomers: list[Watched] = []
        self._streams = [stream_identity(output.sinks.get(number, number)) for number in (1, 2)]
        self.obituaries = Obituaries()
        self.finishers = EarlyFinishers()
        self.script: Watched | None = None
        self.has_had_members = False
        self._bundles_of_the_ended: list[Path] = []

    @property
    def address(self) -> str | None:
        return self._reception.address

    @property
    def alive(self) -> list[Watched]:
        return [member.watched for member in self._members.values()]

    @property
    def bundles(self) -> list[Path]:
        of_the_living = (path for watched in self.alive for path in watched.bundles)
        return [*self._bundles_of_the_ended, *of_the_living, *self.obituaries.bundles]

    @property
    def descriptors(self) -> list[int]:
        """One of them is readable when there is something to do."""
        channels = (watched.channel for watched in self.alive if not watched.channel.is_closed)
        exits = (member.exit.descriptor for member in self._members.values())
        return [
            *self._reception.descriptors,
            *(channel.connection.fileno() for channel in channels),
            *(descriptor for descriptor in exits if descriptor is not None),
        ]

    def serve(self, now: float) -> None:
        self._catch_up(now)
        self._reception.serve(self._answer)
        while self._newcomers:
            self._newcomers.pop().handed_over()
        if self.bundles or (self.script is not None and self.script.bundles):
            self.obituaries.release_ranks()
            for obituary in self.finishers.take_those_of_failed_runs():
                self.obituaries.publish(obituary)

    def collected(self, pid: int, status: int) -> None:
        """The command itself, or an orphan that we adopted."""
        if pid in self._members:
            self._members[pid].status = status
        self.obituaries.collected(pid)

    def close(self) -> None:
        self._reception.close()

    def _catch_up(self, now: float) -> None:
        for pid, member in list(self._members.items()):
            if member.status is None and not member.exit.has_ended():
                member.watched.read_messages()
            else:
                with contained():
                    self._bury(self._members.pop(pid), now)

    def _answer(self, request: dict[str, Any]) -> tuple[object, Sequence[int]]:
        pid, question = request["pid"], request["question"]
        if question == "join":
            with suppress(psutil.Error):  # It is in a container, with pids of its own.
                return self._admit(psutil.Process(pid), request)
            return None, []
        self._catch_up(time.time())  # Its child may have ended since we last looked.
        everyone = self._by_pid()
        asker = everyone.get(pid)
        if question == "is_another_exporting":
            return any(w.state.is_exporting for w in everyone.values() if w is not asker), []
        if question == "has_exported_child":
            return asker is not None and asker.has_exported_child, []
        return asker is not None and asker.has_failed_child, []

    def _by_pid(self) -> dict[int, Watched]:
        everyone = filter(None, [self.script, *self.alive])
        return {watched.process.pid: watched for watched in everyone if watched.process}

    def _admit(self, process: psutil.Process, request: dict[str, Any]) -> tuple[object, list[int]]:
        from ..._export.ranks import rank_info

        if len(self._members) >= _MOST_AT_ONCE:
            return None, []
        everyone, folder = self._by_pid(), process.cwd()
        ancestors = [everyone[parent.pid] for parent in process.parents() if parent.pid in everyone]
        if earlier := everyone.get(process.pid):  # It has called `exec`.
            earlier.state.is_settled, earlier.process = True, None
            if member := self._members.pop(process.pid, None):
                self._dismiss(member)
        watched = Watched(self._output, process.pid)
        watched.process, watched.ancestors = process, ancestors
        watched.is_spawned = request["spawned"] is not None
        for ancestor in ancestors:
            ancestor.has_had_children = True
        rank_info.note_spawned(process.pid, request["spawned"])
        rank_info.note_lineage(process.pid)
        plan = replace(self._plan, command=request["command"])
        if plan.command != self._plan.command:
            plan.outer_command = _as_line(self._plan.command or [])
        self._members[process.pid] = _Member(watched, ExitWatch(process), plan, folder)
        self._newcomers.append(watched)
        self.has_had_members = True
        link = {
            "standing_process": process.pid,
            "unreadable": [],
            "watches_for_hangs": self._hang_timeout is not None,
            "streams": self._streams,
            "outer_command": plan.outer_command,
        }
        return link, list(watched.descriptors.values())

    def _bury(self, member: _Member, now: float) -> None:
        watched, status = member.watched, member.status
        if status is None:
            status = member.exit.status(watched.read_stacks())
        watched.hear_last_words()
        watched.end_time = watched.end_time or now
        is_due = watched.needs_bundle(status, always=self._plan.options.always)
        if is_due or watched.state.heartbeat.collectives.seat is not None:
            death = watched.death(status, self._hang_timeout)
            obituary = Obituary(member.plan, watched, death, member.folder)
            self.finishers.note_end(obituary, status)
            if is_due:
                self._announce(obituary, status)
        self._dismiss(member)

    def _announce(self, obituary: Obituary, status: int | None) -> None:
        watched = obituary.watched
        is_stop = status is None or -status in STOPS
        is_crash = not is_stop and obituary.death.status < 0
        is_certain = is_crash or watched.state.is_hung or watched.state.unfinished is not None
        if not is_certain and watched.is_a_bystander:
            return
        if status not in (0, -signal.SIGTERM):
            watched.note_failure()
        is_out_of_memory = (
            status in (None, -signal.SIGKILL) and watched.state.memory.explain_kill()[0]
        )
        if is_certain or not is_stop or is_out_of_memory:
            self.obituaries.publish(obituary)
        else:
            self.obituaries.hold(obituary)

    def _dismiss(self, member: _Member) -> None:
        self._bundles_of_the_ended += member.watched.bundles
        member.exit.close()
        member.watched.close()


def _as_line(words: list[str]) -> str:
    """Never cut within a word, where half a secret would escape redaction."""
    line = shlex.join(words)
    return line if len(line) <= _LONGEST_COMMAND else f"{shlex.join(words[:1])} ..."
