"""A rank that ends well may have left the others waiting, and only its record can show that.

It gets a bundle, without a failure, if another rank of its run fails. A healthy run writes nothing.
"""

from __future__ import annotations

import fcntl
import os
import signal
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from .obituaries import Obituary
from .watched import Watched

_MOST_KEPT = 128
_POLL_SECONDS = 0.02
# Longer than NCCL's default timeout. gloo notices a closed connection at once.
_LONGEST_WAIT_SECONDS = 900.0
_ERROR_FILE = "TORCHELASTIC_ERROR_FILE"
_ENDINGS = {signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


def has_finished_unrecorded(watched: Watched, status: int | None, *, always: bool) -> bool:
    state = watched.state
    # Python takes a while to exit, and a launcher may stop it meanwhile.
    was_exiting = state.has_ended and state.last_error is None and not watched.has_failed_child
    is_clean = status == 0 or (status in (None, -signal.SIGTERM) and was_exiting)
    is_recorded = always or state.has_just_exported_failure or state.unfinished is not None
    is_rank = state.heartbeat.collectives.seat is not None
    return is_rank and is_clean and not (is_recorded or watched.needs_bundle(status, always=always))


class EarlyFinishers:
    """For the ranks below one supervisor."""

    def __init__(self) -> None:
        self._finished: deque[Obituary] = deque(maxlen=_MOST_KEPT)
        self._failed: deque[Obituary] = deque(maxlen=_MOST_KEPT)

    def note_end(self, obituary: Obituary, status: int | None) -> None:
        watched = obituary.watched
        if has_finished_unrecorded(watched, status, always=obituary.plan.options.always):
            death = replace(obituary.death, status=0, is_status_known=True)
            self._finished.append(replace(obituary, death=death))
        elif status != 0 and watched.state.heartbeat.collectives.seat is not None:
            self._failed.append(obituary)

    def take_those_of_failed_runs(self) -> list[Obituary]:
        due = [one for one in self._finished if any(_are_peers(one, f) for f in self._failed)]
        for obituary in due:
            self._finished.remove(obituary)
        return due


def _are_peers(a: Obituary, b: Obituary) -> bool:
    """A command may run several jobs, in turn or side by side."""
    overlap = a.watched.state.started < b.death.time and b.watched.state.started < a.death.time
    return overlap and _meeting_point(a.watched) == _meeting_point(b.watched)


def _meeting_point(watched: Watched) -> tuple[object, ...]:
    seat, variables = watched.state.heartbeat.collectives.seat, watched.state.process.variables
    return seat and seat[1], variables.get("MASTER_ADDR"), variables.get("MASTER_PORT")


class Siblings:
    """For ranks with a supervisor each, which torchrun started itself.

    Each holds a shared lock on torchrun's folder while its script runs. torchrun waits for all its
    workers anyway, so it costs the job no time if one stays until the lock is free.
    """

    def __init__(self) -> None:
        self._folder = Path(os.environ.get(_ERROR_FILE, "")).parent.parent
        self._lock: int | None = None
        with suppress(OSError, psutil.Error):
            # A shell in between may have more to run, which the others would then wait for.
            if self._folder.name.startswith("attempt_") and not _is_parent_a_worker():
                self._lock = os.open(self._folder, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def await_failure(self) -> bool:
        """Returns whether one has failed, or False once all have ended well."""
        if self._lock is None:
            return False
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        with suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            while _is_held(self._lock) and time.monotonic() < deadline:
                if _ENDINGS & signal.sigpending():
                    return True
                time.sleep(_POLL_SECONDS)
            return any(self._folder.glob("*/error.json"))
        return False


def _is_parent_a_worker() -> bool:
    return psutil.Process(os.getppid()).environ().get(_ERROR_FILE) == os.environ[_ERROR_FILE]


def _is_held(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(lock, fcntl.LOCK_UN)
    return False
