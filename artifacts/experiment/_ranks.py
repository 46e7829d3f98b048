"""This process's rank in a distributed run, also before the process group exists."""

import os

import psutil

from .._host.rank_variables import MPI, SLURM, TORCH, first_number
from .._torch.process_group import seat_in_process_group


def rank() -> int:
    seat = seat_in_process_group()
    return seat[0] if seat else first_number(TORCH.rank, SLURM.rank, MPI.rank) or 0


def world_size() -> int:
    seat = seat_in_process_group()
    size = seat[1] if seat else first_number(TORCH.world_size, SLURM.world_size, MPI.world_size)
    return size or rank() + 1


def torchrun_start_time() -> float | None:
    """When this node's torchrun started, which is before any of its ranks did."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    try:
        for parent in psutil.Process().parents():
            if any(_is_torchrun(word) for word in parent.cmdline()[:4]):
                return parent.create_time()
    except psutil.Error:
        return None
    return None


def _is_torchrun(word: str) -> bool:
    modules = ("torch.distributed.run", "torch.distributed.launch")
    return os.path.basename(word) == "torchrun" or word in modules
