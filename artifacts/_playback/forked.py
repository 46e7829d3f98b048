"""Forks a child in which torch has been seen to work. Linux only."""

import os
from typing import TypeVar

import torch

from .._containment import describe
from .._host.forking.child import ChildLost, ForkedChild
from .._host.forking.moment import NotForked
from .._torch import generators

_SECONDS_TO_START = 30.0

Subject = TypeVar("Subject")


def fork_for_torch(subject: Subject) -> ForkedChild[Subject]:
    """Raises NotForked, before any of the user's code has run, if the child is of no use."""
    child = ForkedChild(subject)
    try:
        child.call(_try_out, child.has_threads, seconds=_SECONDS_TO_START)
    except (ChildLost, RuntimeError) as error:
        child.close()
        raise NotForked(f"torch does not work after a fork ({describe(error)})") from None
    return child


def _try_out(_subject: object, has_threads: bool) -> None:
    # Importing Dynamo would leave an empty folder behind. Nothing is compiled here.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", "/proc")
    if not has_threads:
        torch.set_num_threads(1)
    generators.set_state(generators.started_state())  # Takes each generator's lock.
    # Autograd refuses once it has started threads, as it does for every GPU that it can see.
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), dtype=torch.float32, device="cpu", requires_grad=True).backward()
