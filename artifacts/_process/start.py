"""How the run began, for `artifacts rerun` to begin the same way.

Under `artifacts run` there is one point, before the script's first line. Otherwise each outermost
`with` block or `install()` is one, and they are numbered as they open.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from .._containment import contained
from .._host.import_paths import user_import_paths
from .._host.user_files import working_directory
from .._recorder import recorder
from .._records.start import Point, Start
from . import entropy
from .start_point import StartPoint


@dataclass
class _State:
    process: int = field(default_factory=os.getpid)
    entropy_root: str = field(default_factory=entropy.new_root)
    cwd: str | None = None
    hash_seed: str | None = None
    # The first and the latest. A decorated function may open one for every step.
    points: list[StartPoint] = field(default_factory=list)
    blocks_opened: int = 0
    # The open collectors; the launcher counts as one if the whole run is one point.
    holders: list[object] = field(default_factory=list)
    wanted: dict[int | None, Point] = field(default_factory=dict)
    on_change: Callable[[], None] = lambda: None
    on_problem: Callable[[str], None] = lambda _problem: None


_state = _State()
_lock = threading.RLock()
_other_source: Callable[[], Start | None] | None = None


def begin_run(
    *,
    hash_seed: str | None,
    earlier: Start,
    on_change: Callable[[], None],
    on_problem: Callable[[str], None],
) -> None:
    """For the launcher. `earlier` is the start of a run to repeat, or empty."""
    _state.hash_seed, _state.cwd = hash_seed, working_directory()
    _state.on_change, _state.on_problem = on_change, on_problem
    _state.entropy_root = earlier.entropy or _state.entropy_root
    _state.wanted = {point.block: point for point in earlier.points}
    if None in _state.wanted or not _state.wanted:
        _state.holders.append(_state)
        _open_point(None)


def begin_block(holder: object) -> None:
    # A forked child's blocks are not those that a rerun of the command would meet.
    if os.getpid() != _state.process:
        return
    with _lock, contained():
        _state.holders.append(holder)
        if len(_state.holders) == 1:
            _state.cwd = _state.cwd or working_directory()
            _state.blocks_opened += 1
            _open_point(_state.blocks_opened - 1)


def end_block(holder: object) -> None:
    if os.getpid() != _state.process:
        return
    with _lock, contained():
        if holder in _state.holders:
            _state.holders.remove(holder)
            if not _state.holders:
                _state.points[-1].close()


def latest_point() -> StartPoint | None:
    return _state.points[-1] if _state.points else None


def _open_point(block: int | None) -> None:
    active = recorder.active()
    point = StartPoint(
        block,
        0 if active is None else active.step,
        _state.wanted.get(block, Point()),
        _state.on_change,
        _state.on_problem,
    )
    _state.points[1:] = [point]
    point.open(_state.entropy_root)


def noted() -> Start | None:
    if not _state.points or os.getpid() != _state.process:
        return None
    points = [point.to_record() for point in _state.points]
    paths = user_import_paths()
    return Start(_state.cwd, _state.hash_seed, _state.entropy_root, points, import_paths=paths)


def read_from(source: Callable[[], Start | None]) -> None:
    """For the supervisor, which has the script's word for it."""
    global _other_source
    _other_source = source


def read_noted() -> Start | None:
    return (_other_source or noted)()
