"""Bundles for descendants that died without one, each written by a fork of the supervisor.

A process that was merely stopped may be a helper that a healthy run has no more use for. Its
bundle is held back until the run is known to have failed.
"""

from __future__ import annotations

import os
import traceback
import warnings
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..._containment import contained, say, silenced
from ..._export.plan import Plan
from .death import Death
from .watched import Watched

_MOST_HELD = 128


@dataclass(frozen=True)
class Obituary:
    plan: Plan
    watched: Watched
    death: Death
    # The process's working directory when it joined.
    folder: str


class Obituaries:
    def __init__(self) -> None:
        self.bundles: list[Path] = []
        self._held: deque[Obituary] = deque(maxlen=_MOST_HELD)
        # For each fork at work, the pipe on which it names its bundle.
        self._writers: dict[int, int] = {}
        self.has_published = False

    @property
    def is_writing(self) -> bool:
        return bool(self._writers)

    def hold(self, obituary: Obituary) -> None:
        self._held.append(obituary)

    def release_ranks(self) -> None:
        for obituary in [held for held in self._held if held.watched.is_rank]:
            self._held.remove(obituary)
            self.publish(obituary)

    def release_one(self) -> None:
        """For a failure that has no bundle: the outermost process that trained, or the last."""

        def weight(held: Obituary) -> tuple[bool, int, float]:
            return held.watched.has_trained, -len(held.watched.ancestors), held.death.time

        if self._held:
            self.publish(max(self._held, key=weight))
            self._held.clear()

    def publish(self, obituary: Obituary) -> None:
        """In a fork, which takes on the dead process's folder and variables, while we watch on."""
        # Late, since a healthy run never needs the sections, the storage or the views.
        from .postmortem import write_postmortem

        self.has_published = True
        reader, writer = os.pipe()
        # Our other threads hold no lock that an export takes.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid:
            os.close(writer)
            self._writers[pid] = reader
            return
        try:
            _take_the_place_of(obituary)
            with contained(lambda reason: say(f"artifacts: the export failed: {reason}")):
                with silenced():  # The supervisor tells of it, in its turn.
                    path = write_postmortem(obituary.plan, obituary.watched.state, obituary.death)
                if obituary.plan.options.always or not obituary.death.is_clean_exit:
                    os.write(writer, os.fsencode(path))
        except Exception:  # Only under ARTIFACTS_STRICT=1.
            traceback.print_exc()
        finally:
            os._exit(0)

    def collected(self, pid: int) -> None:
        if pid in self._writers:
            with open(self._writers.pop(pid), "rb") as pipe:
                os.set_blocking(pipe.fileno(), False)
                if path := pipe.read():
                    self.bundles.append(Path(os.fsdecode(path)))


def _take_the_place_of(obituary: Obituary) -> None:
    with suppress(OSError):
        os.chdir(obituary.folder)
    if variables := obituary.watched.state.process.variables:
        os.environ.clear()
        os.environ.update(variables)
