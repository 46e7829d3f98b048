"""The process's other threads: whether any is at work, and patches that leave them alone."""

import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from .sites import is_user_file

# Not `wait`: a training loop passes through that for every batch from a worker.
_JOINING = {"join", "_wait_for_tstate_lock", "_shutdown"}
_TRAINING = ("torch.nn.", "torch.autograd", "torch.optim.")


def others_are_at_work(*, daemons_too: bool = True) -> bool:
    """Whether another thread may go on with the user's work. A library's helper does not count."""
    frames = sys._current_frames()
    frames.pop(threading.get_ident())  # Or it would hold this frame in a cycle.
    return any(
        _is_at_work(thread, frames[thread.ident])
        for thread in threading.enumerate()
        if thread.ident in frames and (daemons_too or not thread.daemon)
    )


def _is_at_work(thread: threading.Thread, innermost: FrameType) -> bool:
    is_joining = innermost.f_globals is vars(threading) and innermost.f_code.co_name in _JOINING
    if is_joining or thread.name.startswith("artifacts-"):
        return False
    if thread is threading.main_thread() or isinstance(thread, threading.Timer):
        return True
    return any(
        is_user_file(frame.f_code.co_filename)
        or str(frame.f_globals.get("__name__")).startswith(_TRAINING)
        for frame, _ in traceback.walk_stack(innermost)
    )


def imports_under_way(frame: FrameType | None) -> int:
    """How many imports enclose this frame."""
    count = 0
    while frame is not None:
        count += frame.f_code.co_name == "_find_and_load"
        frame = frame.f_back
    return count


@contextmanager
def replaced_in_this_thread(owner: type, name: str, method: Callable[..., Any]) -> Iterator[None]:
    original, thread = getattr(owner, name), threading.get_ident()

    @functools.wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (method if threading.get_ident() == thread else original)(*args, **kwargs)

    setattr(owner, name, either)
    try:
        yield
    finally:
        thread = -1  # Somebody may have kept it.
        setattr(owner, name, original)
