"""What a collective is called, and what it is for, from the stack that started it. No torch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from .._host.sites import Site, is_user_file
from .._records.collectives import Purpose

_MOST_FRAMES = 12
_OPS = {"allreduce": "all_reduce", "allgather": "all_gather", "alltoall": "all_to_all"}
# By the function of torch's that calls into native code.
_PURPOSES: dict[str, Purpose] = {
    "_verify_param_shape_across_processes": "model-check",
    "_sync_params_and_buffers": "weights",
    "_distributed_broadcast_coalesced": "buffers",
    "_pre_forward": "buckets",
}


def user_frames(stack: Sequence[Site]) -> tuple[Site, ...]:
    """Stacks are outermost first. The recorder's relay repeats the frame that it stands for."""
    frames = (site for site in stack if is_user_file(site.file))
    lines = groupby(frames, lambda site: (site.file, site.line))
    return tuple(next(same) for _, same in lines)[-_MOST_FRAMES:]


def op_of(stack: Sequence[Site], native_name: str) -> str:
    """The function of `torch.distributed` that was called, if one was."""
    for site in stack:
        if site.file.endswith("distributed_c10d.py") and not site.function.startswith(("_", "<")):
            return site.function
    return _OPS.get(native_name, native_name.strip("_"))


def purpose_of(stack: Sequence[Site], native_name: str) -> Purpose | None:
    if not stack or is_user_file(stack[-1].file):
        return None
    if stack[-1].function == "_engine_run_backward" and native_name == "all_reduce":
        return "gradients"
    return _PURPOSES.get(stack[-1].function)
