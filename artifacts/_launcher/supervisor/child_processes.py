"""Finds and ends the processes that a dead script left behind."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 2.0


def adopt_orphans() -> None:
    """On Linux, the script's children become ours when it dies, and can then still be found."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def end_all(known: list[psutil.Process], *, spared: list[psutil.Process]) -> None:
    """End `known` and our adopted children. A daemon that made its own session is meant to last."""
    found = {*known, *descendants(os.getpid())} - set(spared)
    processes = [process for process in found if _runs_in_our_session(process)]
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(_runs_in_our_session, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    # Only for our own is there a zombie to collect.
    psutil.wait_procs([p for p in processes if _is_our_child(p)], timeout=_GRACE_SECONDS)


def _runs_in_our_session(process: psutil.Process) -> bool:
    try:
        is_alive = process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return is_alive and os.getsid(process.pid) == os.getsid(0)
    except (psutil.Error, OSError):
        return False


def _is_our_child(process: psutil.Process) -> bool:
    try:
        return process.ppid() == os.getpid()
    except psutil.Error:
        return False
