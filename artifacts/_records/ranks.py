"""The manifest's `run`: which rank of which distributed run wrote the bundle."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# Failures that another rank, or the launcher, brings about.
Symptom = Literal["lost-peer", "timed-out", "out-of-step", "hung", "stopped"]


@dataclass
class Earlier:
    """The rank that got there first, as far as another could see during its own export."""

    rank: int = 0
    bundle: str = ""
    error: str | None = None


@dataclass
class RankInfo:
    """Times are seconds since the epoch, by the rank's own clock."""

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
    symptom: Symptom | None = None
    follows: Earlier | None = None
