"""A tiny process beside the script: `python signal_watcher.py SCRIPT_PID SIGNALS COMMAND...`.

It shares the script's process group and words of its command line, so a signal that reached it
(Ctrl-C, killpg, a SLURM job step, `pkill -f train.py`) reached the script too, and the supervisor
must not pass that one on again. And when the supervisor is killed, it kills the script.
"""

import os
import sys

DISMISS = b"\0"
_RECENT_SECONDS = 2.0


def _answer_questions(numbers: list[int]) -> bool:
    """Each byte asks whether that signal came lately. Returns whether we were dismissed."""
    import signal
    import time

    received: dict[int, float] = {}
    for number in numbers:
        signal.signal(number, lambda got, _frame: received.update({got: time.monotonic()}))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    while question := os.read(0, 1):
        if question == DISMISS:
            return True
        when = received.pop(question[0], None)
        came = when is not None and time.monotonic() - when < _RECENT_SECONDS
        try:
            os.write(1, bytes([question[0], came]))
        except BrokenPipeError:
            break
    return False


def _kill_script(pid: int) -> None:
    from contextlib import suppress

    import psutil

    with suppress(psutil.Error):
        script = psutil.Process(pid)
        script.suspend()  # So that it starts no more children.
        for process in [*script.children(recursive=True), script]:
            with suppress(psutil.Error, OSError):
                if process is script or os.getsid(process.pid) == os.getsid(0):
                    process.kill()


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    if not _answer_questions([int(number) for number in sys.argv[2].split(",") if number]):
        _kill_script(int(sys.argv[1]))
