"""Reads torch's default process group, without importing torch or talking to other ranks."""

import sys
from contextlib import suppress

# A rank and the world's size.
Seat = tuple[int, int | None]


def seat_in_process_group() -> Seat | None:
    distributed = sys.modules.get("torch.distributed")
    # The module may be half imported, and the group half destroyed.
    with suppress(AttributeError, RuntimeError, ValueError):
        if distributed is not None and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
    return None
