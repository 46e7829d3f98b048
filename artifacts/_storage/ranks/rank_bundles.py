"""A bundle as one rank of a distributed run: the manifest's `run`, and the failure in brief."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from ..._records.convert import WrongShape, from_plain
from ..._records.failure import SourceContext
from ...errors import BundleError
from ..reader import BundleReader

T = TypeVar("T")

# Failures that another rank, or the launcher, brings about.
LOST_PEER = "lost-peer"
TIMED_OUT = "timed-out"
OUT_OF_STEP = "out-of-step"
HUNG = "hung"
STOPPED = "stopped"
IN_A_COLLECTIVE = (LOST_PEER, TIMED_OUT, OUT_OF_STEP)

MAX_RANKS = 2**20

_WAITING_FILES = ("torch/distributed/", "torch/nn/parallel/")
_WAITING_FUNCTIONS = ("_engine_run_backward",)


@dataclass
class Earlier:
    """The rank that got there first, as far as another could see during its own export."""

    rank: int = 0
    bundle: str = ""
    error: str | None = None


@dataclass
class RankInfo:
    """The manifest's `run`. Times are seconds since the epoch, by the rank's own clock."""

    # Where the ranks met. Runs that follow each other may share it.
    id: str = ""
    world_size: int | None = None
    local_rank: int | None = None
    node: int | None = None
    # Hashes, which only tell one machine, launcher or process from another.
    host: str = ""
    launcher: str | None = None
    process: str = ""
    restart: int = 0
    launcher_started: float | None = None
    started: float = 0.0
    # When the failure was first seen; without a failure, when the export was asked for.
    time: float = 0.0
    step: int | None = None
    # Whether the model has been called since the last optimizer step.
    mid_step: bool = False
    # The step in which this rank's own loss turned NaN or Inf, if that is what the bundle is about.
    bad_loss_step: int | None = None
    error: str | None = None
    symptom: str | None = None
    follows: Earlier | None = None


@dataclass
class Call:
    file: str = ""
    line: int = 0
    function: str = ""
    user: bool = False
    context: SourceContext | None = None

    @property
    def code(self) -> str:
        return self.context.at(self.line).strip() if self.context else ""


@dataclass
class Calls:
    frames: list[Call] = field(default_factory=list)


@dataclass
class Brief:
    """data/failure.json without the locals, which would take long for a thousand ranks."""

    kind: str = "exception"
    type: str = ""
    message: str = ""
    file: str | None = None
    line: int | None = None
    module: str | None = None
    exception: Calls | None = None
    stacks: list[Calls] = field(default_factory=list)


class RankBundle:
    def __init__(self, reader: BundleReader, rank: int, place: RankInfo) -> None:
        self.reader, self.rank, self.place = reader, rank, place
        self.name = reader.folder_name

    @classmethod
    def of(cls, reader: BundleReader) -> RankBundle | None:
        rank, run = reader.manifest["rank"], reader.manifest["run"]
        place = _parsed(RankInfo, run)
        if place is None or not place.id or rank is None or not 0 <= rank < MAX_RANKS:
            return None
        return cls(reader, rank, place)

    @property
    def failed(self) -> bool:
        return self.place.error is not None

    @property
    def failed_by_itself(self) -> bool:
        return self.failed and self.place.symptom is None

    @property
    def precedence(self) -> tuple[float, float, int]:
        """A NaN reaches every rank with the gradients, so its source comes before the clock."""
        bad_step = self.place.bad_loss_step
        return math.inf if bad_step is None else bad_step, self.place.time, self.rank

    def section(self, name: str, kind: type[T]) -> T | None:
        return _parsed(kind, self.reader.data(name))

    @cached_property
    def failure(self) -> Brief | None:
        found = self.section("failure", Brief)
        return found or (Brief(type=self.place.error) if self.place.error else None)

    @cached_property
    def calls(self) -> list[Call]:
        """Outermost first. Of several threads, the main one, which faulthandler lists last."""
        failure = self.failure or Brief()
        if failure.exception is not None:
            return failure.exception.frames
        stacks = [stack.frames for stack in reversed(failure.stacks)]
        in_user_code = (frames for frames in stacks if any(call.user for call in frames))
        return next(in_user_code, stacks[0] if stacks else [])

    @cached_property
    def stack(self) -> tuple[tuple[str, int, str], ...]:
        """What ranks at the same place share. Library frames differ with how the wait ended."""
        calls = [call for call in self.calls if call.user] or self.calls[-1:]
        return tuple((call.file, call.line, call.function) for call in calls)

    @cached_property
    def is_in_a_collective(self) -> bool:
        if self.place.symptom in IN_A_COLLECTIVE:
            return True
        if not self.calls:
            return False
        innermost = self.calls[-1]
        file = innermost.file.replace("\\", "/")
        return innermost.function in _WAITING_FUNCTIONS or any(f in file for f in _WAITING_FILES)


def members_among(folders: Iterable[Path]) -> Iterator[RankBundle]:
    for folder in folders:
        try:
            member = RankBundle.of(BundleReader.open(folder))
        except BundleError:  # Damaged, or pruned a moment ago.
            continue
        if member is not None:
            yield member


def _parsed(kind: type[T], data: object) -> T | None:
    try:
        return None if data is None else from_plain(kind, data)
    except WrongShape:
        return None
