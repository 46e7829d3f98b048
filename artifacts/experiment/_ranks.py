"""This process's place in a distributed run, also before the process group exists."""

import os

import psutil

from .._torch.process_group import first_number, seat_in_process_group

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
_SIZE_VARIABLES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")


def rank() -> int:
    seat = seat_in_process_group()
    return seat[0] if seat else first_number(*_RANK_VARIABLES) or 0


def world_size() -> int:
    seat = seat_in_process_group()
    return (seat[1] if seat else first_number(*_SIZE_VARIABLES)) or rank() + 1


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
