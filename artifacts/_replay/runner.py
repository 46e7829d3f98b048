"""The child's side of a check. It is run by path, and must not import this project.

It imports torch once, then forks for each script, so that each starts from the same clean state.
A request is one line of JSON on stdin; the answer is a file, which appears whole.
"""

import contextlib
import importlib
import json
import os
import runpy
import signal
import sys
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


def serve(request: dict[str, Any]) -> None:
    if request["compiles"]:
        importlib.import_module("torch._dynamo")
    child = os.fork() if CAN_FORK else 0
    if child == 0:
        try:
            if request["seconds"] and hasattr(signal, "alarm"):
                signal.alarm(request["seconds"])  # In case nobody is left to stop it.
            answer(request["answer"], run(request["script"]))
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status != 0:
        answer(request["answer"], {"died": status})


def main() -> None:
    sys.modules["artifacts"] = None  # type: ignore[assignment]
    # If memory runs out, the kernel should pick this process and not the user's.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    if CAN_FORK:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the run ignores it, so would we.
    importlib.import_module("torch")
    for line in sys.stdin:
        serve(json.loads(line))
    os._exit(0)


if __name__ == "__main__":
    main()
