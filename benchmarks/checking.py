"""What `--check` adds to a whole run, with its close looks at the early steps."""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from time import process_time

from .measuring import Result, environment
from .recording import LONG_RUN_STEPS, under_artifacts_run

STEPS = 1000
_STEPS_IN_A_TURN = 5
# Else glibc tunes itself by what a process freed before, which alone moves a run by 5%.
_STEADY_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
_WAYS = {"bare": [], "control": [], "checked": ["-m", "artifacts", "run", "--check", "--no-graphs"]}


def take_turns() -> None:
    """Trains for a turn at each line of input, and answers with the CPU time that it took."""
    from . import workloads

    step = workloads.transformer().step
    for _ in sys.stdin:
        started = process_time()
        for _ in range(_STEPS_IN_A_TURN):
            step()
        print(process_time() - started, flush=True)


def total_seconds() -> dict[str, float]:
    """The processes take turns in random order, so that drift hits all alike."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "train.py").write_text(f"from {__name__} import take_turns\ntake_turns()\n")
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        runs = {
            name: stack.enter_context(
                subprocess.Popen(  # type: ignore[call-overload]
                    [sys.executable, *flags, "train.py"],
                    cwd=folder,
                    env=environment() | _STEADY_MALLOC,
                    text=True,
                    stderr=subprocess.DEVNULL,
                    **pipes,
                )
            )
            for name, flags in _WAYS.items()
        }
        totals, shuffler = dict.fromkeys(runs, 0.0), random.Random(0)
        for _ in range(STEPS // _STEPS_IN_A_TURN):
            for name in shuffler.sample(list(runs), len(runs)):
                print(file=runs[name].stdin, flush=True)
                totals[name] += json.loads(runs[name].stdout.readline())
        for run in runs.values():
            run.communicate()
    return totals


def measure() -> Iterator[Result]:
    totals = total_seconds()
    checked, control = (totals[name] / totals["bare"] for name in ("checked", "control"))
    work = f"`--check` over the transformer's first {STEPS:,} steps ({totals['bare']:.0f} s)"
    yield Result(work, f"{checked:.3f} times the bare run", "1.05", checked <= 1.05)
    yield Result("The same, bare against bare", f"{control:.3f} times the bare run", "", True)
    growth = under_artifacts_run("long_run()", "--check")["growth"]
    measured = f"{growth:+.1f} MB after the first tenth"
    yield Result(f"`--check` over {LONG_RUN_STEPS:,} small steps", measured, "flat", growth < 2)
