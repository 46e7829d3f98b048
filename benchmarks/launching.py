"""What a child that never imports torch pays for being watched."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .measuring import Result, environment

# Starts an empty script in turns with the hook and without, and prints the median difference.
PARENT = """
import os, statistics, subprocess, sys, time

def start(variables):
    started = time.perf_counter()
    subprocess.run([sys.executable, "empty.py"], env=variables, check=True)
    return time.perf_counter() - started

bare = {name: value for name, value in os.environ.items() if name != "ARTIFACTS_WATCH"}
bare["PYTHONPATH"] = bare["PYTHONPATH"].partition(os.pathsep)[2]
print(statistics.median(start(os.environ) - start(bare) for _ in range(100)))
"""


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.py").touch()
        command = [sys.executable, "-m", "artifacts", "run", "--", sys.executable, "-c", PARENT]
        took = float(subprocess.check_output(command, cwd=folder, env=environment()))
    yield Result(
        "A child that never imports torch", f"{took * 1e3:.1f} ms more", "30 ms", took < 0.03
    )
