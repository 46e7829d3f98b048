"""How often does a real torchrun run name the right rank? python benchmarks/first_rank.py [RUNS]"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "fixtures" / "distributed" / "train.py"
HANG = ["--hang-timeout", "10"]
# The number of ranks, the options of `artifacts run` (None to do without it), the script's options.
CASES = [
    (2, [], ["--fault", "shape"]),
    (2, [], ["--fault", "shape", "--wrap", "fsdp"]),
    (2, None, ["--fault", "shape", "--watch", "with"]),
    (2, None, ["--fault", "shape", "--watch", "install", "--wrap", "fsdp"]),
    (2, [], ["--fault", "slow-cleanup"]),
    (3, [], ["--fault", "segfault"]),
    (2, [], ["--fault", "sigkill", "--wrap", "fsdp"]),
    (3, HANG, ["--fault", "skip"]),
    (2, HANG, ["--fault", "skip"]),
    (2, HANG, ["--fault", "stuck"]),
]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def named_ranks(world_size: int, run: list[str] | None, options: list[str]) -> list[int] | None:
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={world_size}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command += [] if run is None else ["-m", "artifacts", "run", *run]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        there = {"cwd": folder, "capture_output": True, "text": True, "timeout": 300}
        variables = {**os.environ, "GLOO_SOCKET_IFNAME": loopback}
        subprocess.run([*command, str(SCRIPT), *options], env=variables, **there)
        shown = subprocess.run([sys.executable, "-m", "artifacts", "show", "--json"], **there)
    return json.loads(shown.stdout)["run"]["suspects"] if shown.returncode == 0 else None


def main(runs: int) -> int:
    right = 0
    for number, (world_size, run, options) in enumerate(islice(cycle(CASES), runs)):
        rank = (number + number // len(CASES)) % world_size
        started = time.monotonic()
        named = named_ranks(world_size, run, [*options, "--ranks", str(rank)])
        right += named == [rank]
        seconds = time.monotonic() - started
        case = f"{' '.join(options):48} rank {rank} of {world_size}"
        print(f"{case}: named {named} ({seconds:.0f} s)", flush=True)
    print(f"The right rank in {right} runs of {runs}.")
    return int(right < runs)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20))
