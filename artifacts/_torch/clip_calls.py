"""Where torch's clipping can be heard, under whatever name it was imported.

A script may hold the public functions already, but they look these helpers up at every call.
"""

from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.utils import clip_grad

from .._host.frames import variables

MODULE = clip_grad
BY_NORM = "_clip_grads_with_norm_"
# Clipping by value has no helper of its own.
GROUPING = "_group_tensors_by_device_and_dtype"


class Clip(NamedTuple):
    function: str
    limit: float
    # By value, only the gradients are known: the parameters may have been a generator.
    parameters: Sequence[Tensor] | None
    gradients: Sequence[Tensor] = ()


def can_be_heard() -> bool:
    return hasattr(MODULE, BY_NORM) and hasattr(MODULE, GROUPING)


def by_norm(caller: FrameType, args: tuple[Any, ...]) -> Clip | None:
    if len(args) < 2 or type(args[0]) is not list or not isinstance(args[1], (int, float)):
        return None
    is_whole = caller.f_code.co_name == "clip_grad_norm_"
    return Clip("clip_grad_norm_" if is_whole else BY_NORM.lstrip("_"), args[1], args[0])


def by_value(caller: FrameType, args: tuple[Any, ...]) -> Clip | None:
    if caller.f_code.co_name != "clip_grad_value_":
        return None
    limit = variables(caller).get("clip_value")
    return Clip("clip_grad_value_", limit, None, args[0][0]) if isinstance(limit, float) else None
