"""The CPU time that the log of collectives adds to a DDP step and to one all_reduce."""

import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn

from artifacts._process import collective_log, collective_watch
from artifacts._recorder.state import COUNTS

ROUNDS, CALLS = 40, 20


def microseconds(work: Callable[[], object]) -> float:
    started = time.thread_time()
    for _ in range(CALLS):
        work()
    return (time.thread_time() - started) / CALLS * 1e6


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    layers = nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.Linear(64, 4))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch, number = torch.randn(16, 32), torch.zeros(1)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    works = {"DDP step": step, "all_reduce": lambda: dist.all_reduce(number)}
    log = collective_log.CollectiveLog(memoryview(bytearray(collective_log.SIZE)))
    for heading in ("without the log", "with the log"):
        for name, work in works.items():
            median = statistics.median(microseconds(work) for _ in range(ROUNDS))
            print(f"{name}, {heading}: {median:.0f} µs")
        collective_watch.watch(log, [0] * COUNTS)


if __name__ == "__main__":
    main()
