"""How the run began, for `artifacts rerun` to begin the same way.

Under `artifacts run` there is one point, before the script's first line. Otherwise each outermost
`with` block or `install()` is one, and they are numbered as they open.
"""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._containment import contained
from .._host.user_files import working_directory
from .._recorder import recorder
from . import entropy
from .start_point import StartPoint

Data = dict[str, Any]


@dataclass
class _Record:
    process: int = field(default_factory=os.getpid)
    entropy_root: str = field(default_factory=entropy.new_root)
    cwd: str | None = None
    hash_seed: str | None = None
    # The first and the latest. A decorated function may open one for every step.
    points: list[StartPoint] = field(default_factory=list)
    blocks_opened: int = 0
    # The open collectors; the launcher counts as one if the whole run is one point.
    holders: list[object] = field(default_factory=list)
    wanted: dict[int | None, Mapping[str, Any]] = field(default_factory=dict)
    on_change: Callable[[], None] = lambda: None
    on_problem: Callable[[str], None] = lambda _problem: None


_record = _Record()
_lock = threading.RLock()
_other_source: Callable[[], Data | None] | None = None


def begin_run(
    *,
    hash_seed: str | None,
    earlier: Mapping[str, Any],
    on_change: Callable[[], None],
    on_problem: Callable[[str], None],
) -> None:
    """For the launcher. `earlier` is the section of a run to repeat, or empty."""
    _record.hash_seed, _record.cwd = hash_seed, working_directory()
    _record.on_change, _record.on_problem = on_change, on_problem
    _record.entropy_root = earlier.get("entropy") or _record.entropy_root
    _record.wanted = {point["block"]: point for point in earlier.get("points", ())}
    if None in _record.wanted or not _record.wanted:
        _record.holders.append(_record)
        _open_point(None)


def begin_block(holder: object) -> None:
    # A forked child's blocks are not those that a rerun of the command would meet.
    if os.getpid() != _record.process:
        return
    with _lock, contained():
        _record.holders.append(holder)
        if len(_record.holders) == 1:
            _record.cwd = _record.cwd or working_directory()
            _record.blocks_opened += 1
            _open_point(_record.blocks_opened - 1)


def end_block(holder: object) -> None:
    if os.getpid() != _record.process:
        return
    with _lock, contained():
        if holder in _record.holders:
            _record.holders.remove(holder)
            if not _record.holders:
                _record.points[-1].close()


def latest_point() -> StartPoint | None:
    return _record.points[-1] if _record.points else None


def _open_point(block: int | None) -> None:
    active = recorder.active()
    point = StartPoint(
        block,
        0 if active is None else active.step,
        _record.wanted.get(block, {}),
        _record.on_change,
        _record.on_problem,
    )
    _record.points[1:] = [point]
    point.open(_record.entropy_root)


def noted() -> Data | None:
    if not _record.points or os.getpid() != _record.process:
        return None
    return {
        "cwd": _record.cwd,
        "hash_seed": _record.hash_seed,
        "entropy": _record.entropy_root,
        "points": [point.data() for point in _record.points],
    }


def read_from(source: Callable[[], Data | None]) -> None:
    """For the supervisor, which has the script's word for it."""
    global _other_source
    _other_source = source


def read_noted() -> Data | None:
    return (_other_source or noted)()
