"""`artifacts show` on runs of up to 1,024 ranks, made from the bundles of a real one of two."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from .measuring import TORCHRUN, Result, environment

SIZES = (256, 512, 1024)
RANKS_ON_A_NODE = 8
_LIMIT_SECONDS = 10
# Rank 1 has fewer batches, and waits at the barrier.
SCRIPT = """
import datetime, torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=20))
layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
model = nn.parallel.DistributedDataParallel(nn.TransformerEncoder(layer, 24))
optimizer = torch.optim.AdamW(model.parameters())
for batch in torch.randn(100 - 5 * dist.get_rank(), 2, 4, 32):
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    dist.all_reduce(loss.detach())
dist.barrier()
"""


def real_bundles(folder: Path) -> list[Path]:
    """In the order of their ranks."""
    (folder / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "artifacts", "run", "--", *TORCHRUN, "train.py"]
    variables = environment() | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(command, cwd=folder, env=variables, capture_output=True)
    manifests = folder.glob(".artifacts/*/manifest.json")
    return [m.parent for m in sorted(manifests, key=lambda m: json.loads(m.read_text())["rank"])]


def make_run(real: list[Path], size: int, directory: Path, *, all_differ: bool = False) -> None:
    """The middle rank is a copy of rank 1, and the others of rank 0. Their files are hard links."""
    for rank in range(size):
        bundle, node = directory / f"{rank + 1:04d}", rank // RANKS_ON_A_NODE
        shutil.copytree(real[rank == size // 2 - 1], bundle, copy_function=os.link)
        manifest = json.loads((bundle / "manifest.json").read_text())
        manifest["rank"] = rank
        manifest["run"] |= {"world_size": size, "node": node, "local_rank": rank % RANKS_ON_A_NODE}
        manifest["run"] |= {"host": f"h{node}", "launcher": f"l{node}", "process": f"p{rank}"}
        _replace(bundle / "manifest.json", manifest)
        if all_differ:
            record = json.loads((bundle / "data/collectives.json").read_text())
            record["calls"][-1]["sizes"] = [[rank + 1]]
            _replace(bundle / "data/collectives.json", record)


def _replace(path: Path, data: object) -> None:
    path.unlink()
    path.write_text(json.dumps(data, indent=1))


def cpu_seconds_of_show(directory: Path) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, command = used(), [sys.executable, "-m", "artifacts", "show", str(directory)]
    subprocess.run(command, env=environment(), capture_output=True, check=True)
    return used() - before


def measure() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        real = real_bundles(Path(name))
        for size, all_differ in [*((size, False) for size in SIZES), (1024, True)]:
            directory = Path(name, "run")
            make_run(real, size, directory, all_differ=all_differ)
            took = median(cpu_seconds_of_show(directory) for _ in range(3))
            page = (directory / "run-0001" / "index.html").stat().st_size
            work = f"Summary and page of {size:,} ranks"
            yield Result(
                work + (", no two with the same collectives" if all_differ else ""),
                f"{took:.1f} s of CPU; {page / 1e3:.0f} kB",
                f"{_LIMIT_SECONDS} s",
                took <= _LIMIT_SECONDS,
            )
            shutil.rmtree(directory)
