"""A tiny process beside the script: `signal_watcher.py SCRIPT_PID COMMAND...`.

It shares the script's process group and words of its command line, so a signal that reached it
(Ctrl-C, killpg, a SLURM job step, `pkill -f train.py`) reached the script too, and the supervisor
must not pass that one on again. It also wakes a supervisor that has stopped along with the script.
And when the supervisor is killed, it kills the script.

It starts with every signal blocked, and they wait there until the supervisor asks.
"""

import os
import select
import signal
import sys
from contextlib import suppress

# The supervisor's words. To ASK, the answer is a line with the signals since the last one.
ASK, STOPPING, RUNNING = b"?", b"s", b"r"
_POLL_SECONDS = 0.1
# These cannot wait: a stop and a SIGCONT each cancel the other while it is pending.
_JOB_CONTROL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT)

_handled: list[int] = []


def _take_signals() -> list[int]:
    taken = []
    while pending := signal.sigpending():
        number = min(pending)
        if hasattr(signal, "sigtimedwait"):
            signal.sigtimedwait([number], 0)
        else:
            signal.sigwait([number])
        taken.append(int(number))
    return taken + [_handled.pop() for _ in range(len(_handled))]


def _is_stopped(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def _serve(script: int) -> None:
    """Returns when the supervisor has died."""
    supervisor, word = os.getppid(), RUNNING
    for number in _JOB_CONTROL:
        signal.signal(number, lambda got, _frame: _handled.append(got))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _JOB_CONTROL)
    while word:
        while word == STOPPING and not select.select([0], [], [], _POLL_SECONDS)[0]:
            if not _is_stopped(script) and _is_stopped(supervisor):
                os.kill(supervisor, signal.SIGCONT)
        word = os.read(0, 1)
        if word == ASK:
            with suppress(BrokenPipeError):
                os.write(1, " ".join(map(str, _take_signals())).encode() + b"\n")


def _kill_script(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        script = psutil.Process(pid)
        script.suspend()  # So that it starts no more children.
        for process in [*script.children(recursive=True), script]:
            with suppress(psutil.Error, OSError):
                if process is script or os.getsid(process.pid) == os.getsid(0):
                    process.kill()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
    _kill_script(int(sys.argv[1]))
