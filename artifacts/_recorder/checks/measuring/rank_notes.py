"""A check that compares ranks, through files that a few of them leave for rank 0.

Rank 0 makes the folder and takes it away again. The others write only while it is there, and
nobody waits. Each rank's bundle keeps its fingerprints too, for ranks that share no disk.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from ...._diagnosis.across_ranks.replicas import Rank
from ...._host.scratch import ScratchFolder
from ...._host.sites import Site
from ...._own_imports.scope import own_imports
from ...._records.checks import CheckOutcome
from ...._records.findings import Finding
from ...._records.rank_prints import RankPrints
from ...._records.site import Place
from ...._torch.process_group import seat_in_process_group
from ... import rank_folder
from ..watching.check import Check
from ..watching.wording import file_name

# Rank 0 also looks by the clock, so that a run with slow steps hears early.
_SECONDS_BETWEEN_LOOKS, _TIMED_LOOKS = 10.0, 30


class _Folder:
    """One for all checks of the process."""

    path: Path | None = None
    scratch: ScratchFolder | None = None
    owner: int | None = None

    def open(self, rank: int) -> Path | None:
        if self.owner is None:
            self.owner = os.getpid()
            self.path = None if rank_folder.find is None else rank_folder.find()
            if self.path is not None and rank == 0:
                shutil.rmtree(self.path, ignore_errors=True)
                self.scratch = ScratchFolder("ranks", self.path)
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.scratch.create()
        return self.path

    def close(self) -> None:
        """A forked worker stops its checks too, and the folder is not its own."""
        if self.scratch is not None and self.owner == os.getpid():
            self.scratch.close()
        self.path = self.scratch = self.owner = None


_folder = _Folder()


class RankCheck(Check):
    finding_id: ClassVar[str]

    def start(self) -> None:
        self.prints = RankPrints()
        self._has_heard = False
        self._next_look, self._timed_looks = 0.0, 0

    def compare(self, ours: Rank, theirs: Rank) -> Finding | None:
        raise NotImplementedError

    def stop(self) -> None:
        _folder.close()

    def conclude(self) -> None:
        if self.prints.snapshots or self.prints.batches:
            self.exchange()
            if not self._has_heard and (seat() or (1, 0))[0] == 0:
                self.cannot_run(
                    "no other rank's fingerprints arrived through the output directory; those in "
                    "the ranks' bundles are compared when the run is read"
                )

    def outcome(self) -> CheckOutcome:
        has_prints = self.prints.snapshots or self.prints.batches
        return replace(super().outcome(), prints=self.prints if has_prints else None)

    def exchange_if_due(self) -> None:
        if self._timed_looks < _TIMED_LOOKS and time.monotonic() > self._next_look:
            self._timed_looks += 1
            self.exchange()

    def exchange(self) -> None:
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        if (own := seat()) is None or self.has_reported(self.finding_id):
            return
        rank, world_size = own
        peers = sorted({1, world_size // 2, world_size - 1})
        if rank and rank not in peers:
            return
        with suppress(OSError), own_imports():
            if (folder := _folder.open(rank)) is None:
                return
            if rank:
                draft = folder / f"{self.name}-{rank}.part"
                draft.write_text(json.dumps(asdict(self.prints)), encoding="ascii")
                draft.replace(draft.with_suffix(".json"))
            for peer in () if rank else peers:
                with suppress(OSError, ValueError):
                    self._hear(peer, json.loads((folder / f"{self.name}-{peer}.json").read_bytes()))

    def _hear(self, peer: int, plain: Any) -> None:
        from ...._records.convert import from_plain

        theirs = Rank(peer, from_plain(RankPrints, plain))
        self._has_heard = True
        if (found := self.compare(Rank(0, self.prints), theirs)) is not None:
            place = found.origin
            origin = None if place is None else Site(place.file, place.line or 0, "")
            self.report(
                found.id, found.summary, evidence=found.evidence, hint=found.hint, origin=origin
            )


def seat() -> tuple[int, int] | None:
    """This rank and the world's size, if there are other ranks."""
    rank, world_size = seat_in_process_group() or (0, None)
    return (rank, world_size) if world_size and world_size > 1 else None


def ranks_of(wrapper: DistributedDataParallel) -> list[int]:
    """Those whose gradients it averages."""
    with suppress(AttributeError, KeyError, RuntimeError, ValueError):
        return sorted(distributed.get_process_group_ranks(wrapper.process_group))
    return []


def place_of(site: Site | None) -> Place | None:
    return None if site is None else Place(file_name(site.file), site.line)
