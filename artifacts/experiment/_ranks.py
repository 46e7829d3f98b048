"""This process's place in a distributed run, also before the process group exists."""

import os
import sys
from typing import Any

import psutil

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")
_SIZE_VARIABLES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")


def process_group() -> Any:
    """torch.distributed, if the run has initialized it; else None."""
    distributed = sys.modules.get("torch.distributed")
    is_ready = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_ready else None


def rank() -> int:
    group = process_group()
    return int(group.get_rank()) if group else _first_number(_RANK_VARIABLES, 0)


def world_size() -> int:
    group = process_group()
    return int(group.get_world_size()) if group else _first_number(_SIZE_VARIABLES, rank() + 1)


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


def _first_number(names: tuple[str, ...], default: int) -> int:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), default)
