"""Hears when this process becomes a rank, and tells `mp.spawn`'s children which they are."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .._export.ranks.rank_info import Spawned
from .._host.imports import when_imported
from .._host.stand_ins import StandIns
from .._torch.process_group import seat_in_process_group

_GROUPS_MODULE = "torch.distributed.distributed_c10d"
_SPAWN_MODULE = "torch.multiprocessing.spawn"
# On the process object, which is pickled for the child: so a plain tuple.
_ATTRIBUTE = "_torch_debug_artifacts_seat"

_stand_ins = StandIns()
# A fork inherits it, and must not act on it.
_listener: tuple[int, Callable[[], None]] | None = None


def follow(on_seat: Callable[[], None]) -> None:
    """`on_seat` is called once this process is in torch's default process group."""
    global _listener
    is_first, _listener = _listener is None, (os.getpid(), on_seat)
    if is_first:
        when_imported(_GROUPS_MODULE, _listen_for_group)
        when_imported(_SPAWN_MODULE, _listen_for_spawn)


def spawned_as(process: object) -> Spawned | None:
    seat = vars(process).get(_ATTRIBUTE)
    return None if seat is None else Spawned(*seat)


def _listen_for_group() -> None:
    # Private, but the public function has many names by now.
    _stand_ins.listen(sys.modules[_GROUPS_MODULE], "_update_default_pg", _on_default_group)


def _on_default_group(*_call: object, **_keywords: object) -> None:
    if _listener is not None and _listener[0] == os.getpid() and seat_in_process_group():
        _listener[1]()


def _listen_for_spawn() -> None:
    _stand_ins.listen(sys.modules["multiprocessing.process"].BaseProcess, "__init__", _on_process)


def _on_process(caller: FrameType, _result: None, process: Any, *_rest: Any, **given: Any) -> None:
    if caller.f_globals.get("__name__") != _SPAWN_MODULE:
        return
    frames = filter(None, (caller, caller.f_back))
    count = next((frame.f_locals["nprocs"] for frame in frames if "nprocs" in frame.f_locals), None)
    # torch passes the function, then the child's index.
    index = [*given.get("args", ()), None, None][1]
    if isinstance(index, int) and isinstance(count, int):
        setattr(process, _ATTRIBUTE, (index, count, os.getpid()))
