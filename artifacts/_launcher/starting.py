"""Starts a script so that it can be started the same way again: both ends of that handover."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from .._containment import contained, say
from .._export.plan import Plan
from .._process import link, start
from .._process.messages import StartNoted
from .._process.rerun_watch import RerunWatch
from .._records.start import Start
from .command import Launch, start_process
from .handing_down import Settings
from .standby import unhook

_VARIABLE = "ARTIFACTS_LAUNCH"
_HASH_SEED = "PYTHONHASHSEED"


def run_script(
    plan: Plan,
    hang_timeout: float | None,
    launch: Launch,
    *,
    hash_seed: str | None = None,
    is_rerun: bool = False,
) -> int:
    """Returns the script's status; minus the signal's number if it died of one."""
    unhook(os.environ)  # Under another `artifacts run`, the inner one watches.
    handing_over = nullcontext() if launch.is_program else _handing_over(hash_seed, is_rerun)
    if os.name != "posix":
        say(
            "artifacts: on this platform only exceptions give a bundle, "
            "not crashes, signals or hangs"
        )
        with handing_over:
            script = start_process(Settings(plan, None), launch, None)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The console sends Ctrl-C to the script too.
        return script.wait()

    from .supervisor.supervisor import Supervisor

    with handing_over:
        supervisor = Supervisor(plan, hang_timeout, launch, is_rerun=is_rerun)
    return supervisor.run()


@contextmanager
def _handing_over(hash_seed: str | None, is_rerun: bool) -> Iterator[None]:
    """The order of a set of strings depends on a seed that Python draws and does not tell.

    So it is drawn here instead, as randomly. The script finds the variable as the user left it.
    """
    users_value = os.environ.get(_HASH_SEED)
    if hash_seed is None:
        is_random = users_value in (None, "", "random")
        hash_seed = str(int.from_bytes(os.urandom(4), "little") or 1) if is_random else users_value
    handover = {"users_hash_seed": users_value, "is_rerun": is_rerun}
    os.environ[_VARIABLE] = json.dumps(handover)
    _set_hash_seed(hash_seed)
    try:
        yield
    finally:
        del os.environ[_VARIABLE]
        _set_hash_seed(users_value)


def _set_hash_seed(value: str | None) -> None:
    if value is None:
        os.environ.pop(_HASH_SEED, None)
    else:
        os.environ[_HASH_SEED] = value


def begin_script() -> None:
    """In the script's process, right before its first line; in one below it, as it joins."""
    hash_seed = None if sys.flags.ignore_environment else os.environ.get(_HASH_SEED)
    watch = None
    if _VARIABLE in os.environ:
        handover = json.loads(os.environ.pop(_VARIABLE))
        _set_hash_seed(handover["users_hash_seed"])
        watch = RerunWatch() if handover["is_rerun"] else None

    def on_change() -> None:
        link.send(StartNoted(start.noted()))
        if watch is not None:
            watch.note_start_point()

    with contained():
        start.begin_run(
            hash_seed=hash_seed,
            earlier=watch.request.start if watch else Start(),
            on_change=on_change,
            on_problem=watch.note_problem if watch else say,
        )
