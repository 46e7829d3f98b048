"""Brings the process to a moment at which a fork leaves both sides able to go on.

A fork copies one thread. A lock that another thread holds stays locked in the child, an OpenMP pool
has lost its threads there, and OpenBLAS stops its pool even under the parent's running product.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..._containment import Unavailable
from ..threads import imports_under_way
from .inheritance import mappings

_SECONDS_TO_REST = 5.0
# While we hold the GIL, no thread asks for it sooner.
_SWITCH_SECONDS = 0.25
_NAP_MICROSECONDS = 1000
_OMP_PAUSE_SOFT = 1


class NotForked(Unavailable):
    """No fork could be made safely; the message says why."""


@contextmanager
def others_at_rest() -> Iterator[None]:
    """Inside, no other thread is importing or computing. It holds until the GIL is let go."""
    deadline = time.monotonic() + _SECONDS_TO_REST
    while _others_are_importing():
        _require_time(deadline)
        time.sleep(0.01)
    with ExitStack() as stack:
        if (lock := _lock_of_numpy_draws()) is not None and lock.acquire(timeout=1):
            stack.callback(lock.release)
        holding_the_gil = ctypes.PyDLL(None)
        interval = sys.getswitchinterval()
        stack.callback(sys.setswitchinterval, interval)
        sys.setswitchinterval(_SWITCH_SECONDS)
        if _other_threads():  # Those that were waiting for it already get their turn now.
            holding_the_gil.usleep(int(2e6 * min(interval, _SWITCH_SECONDS)))
        # A thread that ends its native call now waits for the GIL, and starts no other.
        while any(_is_running(thread, holding_the_gil) for thread in _other_threads()):
            _require_time(deadline)
            holding_the_gil.usleep(_NAP_MICROSECONDS)
        yield


def _require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise NotForked("no fork was safe, since another thread did not come to rest")


def _others_are_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(imports_under_way, frames.values()))


def _lock_of_numpy_draws() -> "threading.Lock | None":
    """A thread that has drawn still holds it while it waits for the GIL."""
    generator = getattr(sys.modules.get("numpy.random"), "get_bit_generator", None)
    return None if generator is None else generator().lock


def _other_threads() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread.ident != threading.get_ident()]


def _is_running(thread: threading.Thread, libc: ctypes.PyDLL) -> bool:
    status = ctypes.create_string_buffer(128)
    descriptor = libc.open(f"/proc/self/task/{thread.native_id}/stat".encode(), os.O_RDONLY)
    if descriptor >= 0:
        libc.read(descriptor, status, len(status) - 1)
        libc.close(descriptor)
    return status.value.rpartition(b") ")[2].startswith((b"R", b"D"))


def retire_openmp_pools() -> bool:
    """End this thread's idle workers, so that each side starts its own. Says whether all have.

    Only GNU's runtime needs it; LLVM's and Intel's see a fork themselves.
    """
    if sys.float_info.min / 2 == 0:
        return False  # New workers would inherit the flushing of denormals, and round differently.
    libraries = {region.path for region in mappings() if "/libgomp" in region.path}
    try:
        pauses = [ctypes.CDLL(path, os.RTLD_NOLOAD).omp_pause_resource_all for path in libraries]
    except (OSError, AttributeError):  # Before GCC 9.
        return False
    return not any(pause(_OMP_PAUSE_SOFT) for pause in pauses)
