"""Which rank of which run this process is. Asks no other rank, and never imports torch."""

from __future__ import annotations

import hashlib
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ..._host.rank_variables import MPI, SLURM, TORCH, first_number
from ..._records.ranks import RankInfo
from ..._storage.ranks.rank_bundles import MAX_RANKS
from ..._torch.process_group import Seat

_LOOPBACK = ("127.", "localhost", "::1")
# torchrun gives these to a worker, whose children inherit them.
_WORKER_VARIABLES = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE", TORCH.local_rank)


class Spawned(NamedTuple):
    """A child of `mp.spawn`, which is a rank even before it is in a process group."""

    position: int
    count_of_all: int
    parent: int


class _Process(NamedTuple):
    pid: int
    started: float
    worker_variables: list[str | None]


# By pid. The supervisor notes them while a process lives, for the bundle after its death.
_spawned: dict[int, Spawned | None] = {}
_lineages: dict[int, list[_Process]] = {}


def note_spawned(pid: int, spawned: Sequence[int] | None) -> None:
    _spawned[pid] = None if spawned is None else Spawned(*spawned)


def note_lineage(pid: int) -> None:
    _lineages[pid] = _lineage(pid)


def find_rank(pid: int, in_group: Seat | None) -> tuple[int, RankInfo] | None:
    """`pid` stands for this rank: its supervisor if it has one. None outside a distributed run."""
    is_elastic = "TORCHELASTIC_RUN_ID" in os.environ
    given, in_slurm = _seat(TORCH.rank, TORCH.world_size), _seat_in_slurm()
    in_mpi = _seat(MPI.rank, MPI.world_size)
    in_group = in_group if in_group and in_group[1] != 1 else None
    spawned = _spawned.get(pid)
    if spawned is not None:
        # What the variables say is about the parent, unless the child has set them itself.
        is_elastic, in_slurm = False, None
        is_own = given is not None and given[0] % spawned.count_of_all == spawned.position
        given = given if is_own else (spawned.position, spawned.count_of_all)
    seat = given if is_elastic and given else in_group or given or in_mpi or in_slurm
    if seat is None or seat[0] >= MAX_RANKS:
        return None
    rank, world_size = seat
    info = RankInfo(world_size=world_size, host=_digest(platform.node()))
    info.local_rank = first_number(TORCH.local_rank, MPI.local_rank, SLURM.local_rank)
    info.node = first_number(*TORCH.node, *SLURM.node)
    info.id = _meeting_point(info)
    lineage = _lineages.get(pid) or _lineage(pid)
    standing = lineage[0]
    if spawned is not None and spawned.count_of_all == world_size:
        # Each sets MASTER_PORT in its own time.
        info.id, info.local_rank = _digest(info.host, spawned.parent), spawned.position
    elif is_elastic:
        standing = _add_torchrun(info, lineage)
    elif in_slurm is not None and in_slurm[0] == rank and world_size in (None, in_slurm[1]):
        step = (os.environ.get(f"SLURM_{name}") for name in ("CLUSTER_NAME", "JOB_ID", "STEP_ID"))
        info.id = info.launcher = _digest(*step)
        info.restart = first_number("SLURM_RESTART_COUNT") or 0
        info.world_size = in_slurm[1]
    info.started = standing.started
    info.process = _digest(info.host, standing.pid, info.restart)
    return rank, info


def _seat(rank_name: str, *size_names: str) -> Seat | None:
    rank = first_number(rank_name)
    return None if rank is None else (rank, first_number(*size_names))


def _seat_in_slurm() -> Seat | None:
    """A batch script has a rank of 0 and the job's number of tasks, though it runs alone."""
    if "SLURM_JOB_NODELIST" in os.environ and "SLURM_STEP_ID" not in os.environ:
        return None
    seat = _seat(SLURM.rank, SLURM.world_size, "SLURM_NTASKS")
    return None if seat == (0, 1) else seat


def _meeting_point(info: RankInfo) -> str:
    names = ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE")
    address, *rest = (os.environ.get(name, "") for name in names)
    machine = info.host if address.startswith(_LOOPBACK) else None
    return _digest(address, *rest, machine, info.world_size)


def _add_torchrun(info: RankInfo, lineage: list[_Process]) -> _Process:
    """Returns the process that torchrun started, which may be a shell above us."""
    standing, launcher = lineage[0], None
    ours = [os.environ.get(name) for name in _WORKER_VARIABLES]
    for launcher in lineage[1:]:
        if launcher.worker_variables != ours:
            break
        standing = launcher
    # LOGS/RUN_RANDOM/attempt_N/RANK/error.json names the launcher even after it has gone.
    folders = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parents
    has_logs = len(folders) > 2 and folders[1].name.startswith("attempt_")
    run_id = os.environ["TORCHELASTIC_RUN_ID"]
    info.launcher = _digest(
        info.host, run_id, str(folders[2]) if has_logs else launcher and launcher.pid
    )
    info.launcher_started = None if launcher is None else launcher.started
    info.restart = first_number("TORCHELASTIC_RESTART_COUNT") or 0
    return standing


def _lineage(pid: int) -> list[_Process]:
    """The process, then those above it."""
    found = []
    with suppress(psutil.Error, OSError):
        own = psutil.Process(pid)
        for process in (own, *own.parents()):
            variables = {}
            with suppress(psutil.AccessDenied):
                variables = process.environ()
            theirs = [variables.get(name) for name in _WORKER_VARIABLES]
            found.append(_Process(process.pid, process.create_time(), theirs))
    return found or [_Process(pid, 0.0, [])]


def _digest(*parts: object) -> str:
    """A bundle may be made public, so it names no machine."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
