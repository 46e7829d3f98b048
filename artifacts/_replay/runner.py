"""The child's side of a check. It is run by path, and must not import this project.

It imports torch once, then forks for each script, so that each starts from the same clean state.
A request is one line of JSON on stdin; the answer is a file, which appears whole.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import sys
import tempfile
import traceback
from typing import Any

# On macOS, a fork after the system's frameworks have loaded can crash.
CAN_FORK = sys.platform == "linux"


def run(script: str) -> dict[str, Any]:
    os.chdir(os.path.dirname(script))
    sys.argv = [script]
    try:
        runpy.run_path(script, run_name="__main__")
    except BaseException as error:
        entry = error.__traceback__
        while entry is not None and entry.tb_frame.f_code.co_filename != script:
            entry = entry.tb_next
        traceback.print_exception(type(error), error, entry)
        return {
            "type": type(error).__name__,
            "message": str(error),
            "line": entry and entry.tb_lineno,
        }
    return {}


def answer(path: str, content: dict[str, Any]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    with open(f"{path}.part", "w", encoding="ascii") as file:
        json.dump(content, file)
    os.replace(f"{path}.part", path)


def load(library: str) -> None:
    """Collections would slow the import down, and later make each fork copy the library's pages."""
    gc.disable()
    importlib.import_module(library)
    gc.freeze()
    gc.enable()


def serve(request: dict[str, Any]) -> None:
    # What torch leaves in the temporary folder, such as its compiler's cache, goes with ours.
    os.environ["TMPDIR"] = tempfile.tempdir = os.path.dirname(request["answer"])
    if request["compiles"]:
        load("torch._dynamo")
    ended, running = os.pipe()
    child = os.fork() if CAN_FORK else 0
    if child == 0:
        try:
            if request["seconds"] and hasattr(signal, "alarm"):
                signal.alarm(request["seconds"])  # In case nobody is left to stop it.
            answer(request["answer"], run(request["script"]))
        finally:
            os._exit(0)
    os.close(running)
    status = wait_for(child, ended)
    os.close(ended)
    if status != 0:
        answer(request["answer"], {"died": status})


def wait_for(child: int, ended: int) -> int:
    """Its exit status. If stdin ends first, whoever asked is gone, and we end too."""
    events = select.poll()
    events.register(ended, select.POLLIN)
    events.register(sys.stdin, select.POLLHUP)
    while True:
        # Not for ever: a process that the script has forked may hold the pipe.
        ready = dict(events.poll(100))
        if sys.stdin.fileno() in ready:
            os.kill(child, signal.SIGKILL)
            if os.getsid(0) == os.getpid():  # Then the group is ours, with any compiler in it.
                os.killpg(0, signal.SIGKILL)
            os._exit(0)
        pid, status = os.waitpid(child, 0 if ready else os.WNOHANG)
        if pid:
            return os.waitstatus_to_exitcode(status)


def main() -> None:
    sys.modules["artifacts"] = None  # type: ignore[assignment]
    # If memory runs out, the kernel should pick this process and not the user's.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    if CAN_FORK:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the run ignores it, so would we.
    load("torch")
    for line in sys.stdin:
        serve(json.loads(line))
    os._exit(0)


if __name__ == "__main__":
    main()
