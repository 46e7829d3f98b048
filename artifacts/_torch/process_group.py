"""Reads torch's default process group, without importing torch or talking to other ranks."""

import os
import sys
from contextlib import suppress

# A rank and the world's size.
Seat = tuple[int, int | None]

# By pid, since a fork is no rank.
_last_seat: dict[int, Seat] = {}


def seat_in_process_group() -> Seat | None:
    """The last one seen, since a `finally` may destroy the group before an error reaches us."""
    distributed = sys.modules.get("torch.distributed")
    # The module may be half imported, and the group half destroyed.
    with suppress(AttributeError, RuntimeError, ValueError):
        if distributed is not None and distributed.is_initialized():
            _last_seat[os.getpid()] = distributed.get_rank(), distributed.get_world_size()
    return _last_seat.get(os.getpid())
