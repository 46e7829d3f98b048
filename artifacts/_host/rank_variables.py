"""The environment variables in which launchers tell a process its rank."""

import os
from typing import NamedTuple


class RankVariables(NamedTuple):
    rank: str
    world_size: str
    local_rank: str
    node: tuple[str, ...]


TORCH = RankVariables("RANK", "WORLD_SIZE", "LOCAL_RANK", ("GROUP_RANK", "NODE_RANK"))
SLURM = RankVariables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ("SLURM_NODEID",))
MPI = RankVariables(
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", ()
)


def first_number(*names: str) -> int | None:
    """Of these environment variables, the first that holds one."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 10), None)
