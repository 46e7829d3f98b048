"""From a SIGTERM to the failure and the environment on disk, with a model of 4 GB."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .measuring import TORCHRUN, Result, environment

_GIGABYTES = 4
_LIMIT_SECONDS = 5
_FILES = ("data/failure.json", "data/environment.json")
_ENDINGS = {
    "default": "SIGTERM to failure and environment on disk, with a model of 4 GB",
    "handler": "The same, if the script's handler raises an error",
    "export": "The same, if it comes as the export of an error begins",
    "ranks": "The same for two ranks of 2 GB under `artifacts run -- torchrun`",
}
SCRIPT = """
import os, signal, sys, torch
from torch import nn

def stop(number, frame):
    raise RuntimeError("pre-empted")

ending, gigabytes = sys.argv[1], float(sys.argv[2])
if ending == "handler":
    signal.signal(signal.SIGTERM, stop)
with torch.device("meta"):
    model = nn.Sequential(*(nn.Linear(5000, 5000) for _ in range(int(10 * gigabytes))))
weights = list(model.to_empty(device="cpu").requires_grad_(False).parameters())
for weight in weights:
    weight.fill_(1e-4)
optimizer = torch.optim.SGD(model[-1].requires_grad_().parameters())
for step in range(10_000):
    model(torch.ones(1, 5000)).sum().backward()
    optimizer.step()
    if step == 1:
        open("ready" + os.environ.get("RANK", "0"), "w").close()
        if ending == "export":
            raise ValueError("bad shard")
"""


def seconds_to_disk(ending: str, gigabytes: float = _GIGABYTES) -> float:
    launcher, ranks = (["--", *TORCHRUN], 2) if ending == "ranks" else ([], 1)
    script = ["train.py", ending, str(gigabytes / ranks)]
    with (
        tempfile.TemporaryDirectory() as folder,
        _started([*launcher, *script], Path(folder)) as run,
    ):
        bundles = [Path(folder, ".artifacts", f"{rank + 1:04d}") for rank in range(ranks)]
        _wait_for([Path(folder, f"ready{rank}") for rank in range(ranks)], run)
        if ending == "export":
            _wait_for(bundles, run)
        started = time.perf_counter()
        run.terminate()
        _wait_for([bundle / name for bundle in bundles for name in _FILES], run)
        return time.perf_counter() - started


def _started(arguments: list[str], folder: Path) -> subprocess.Popen[bytes]:
    (folder / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "artifacts", "run", *arguments]
    return subprocess.Popen(command, cwd=folder, env=environment(), stderr=subprocess.DEVNULL)


def _wait_for(paths: list[Path], run: subprocess.Popen[bytes]) -> None:
    while not all(path.exists() for path in paths):
        if run.poll() is not None and not all(path.exists() for path in paths):
            raise RuntimeError(f"the run ended without {paths}")
        time.sleep(0.01)


def measure() -> Iterator[Result]:
    for ending, work in _ENDINGS.items():
        took = seconds_to_disk(ending)
        yield Result(work, f"{took:.1f} s", f"{_LIMIT_SECONDS} s", took <= _LIMIT_SECONDS)
