"""What DDP's reducer knows of a backward that it could not finish. Nothing here communicates."""

import re
from contextlib import suppress
from typing import Any

from torch import Tensor

_UNMARKED = re.compile(r"indices which did not receive grad for rank \d+: ([\d ]+)(\.\.\.)?")
_MARKED_TWICE = re.compile(r"Parameter at index (\d+) .*marked as ready twice")


def unmarked_indices(ddp: Any, message: str) -> tuple[list[int], bool]:
    """Of the parameters that it still waits for, and whether torch listed them all."""
    if not _UNMARKED.search(message) and hasattr(ddp, "_check_reducer_finalized"):
        try:  # Lightning has replaced the message, and the reducer gives it again.
            ddp._check_reducer_finalized()
        except RuntimeError as error:
            message = str(error)
    found = _UNMARKED.search(message)
    return ([], False) if found is None else (list(map(int, found[1].split())), not found[2])


def index_marked_twice(message: str) -> int | None:
    found = _MARKED_TWICE.search(message)
    return None if found is None else int(found[1])


def reduced_parameters(ddp: Any) -> list[Tensor]:
    """By the reducer's indices: those that were trainable when DDP was built. Empty if unknown."""
    with suppress(AttributeError, RuntimeError):
        parameters: list[Tensor] = ddp._module_parameters
        count = ddp._get_ddp_logging_data().get("num_parameter_tensors")
        if count != len(parameters):
            buckets = ddp.reducer._get_zeros_like_grad_buckets()
            held = {id(parameter) for bucket in buckets for parameter in bucket.parameters()}
            parameters = [parameter for parameter in parameters if id(parameter) in held]
        if count == len(parameters):
            return parameters
    return []


def has_finished_a_backward(ddp: Any) -> bool:
    """Buckets are rebuilt once, after a backward in which every parameter had a gradient."""
    return vars(ddp).get("_has_rebuilt_buckets") is True
