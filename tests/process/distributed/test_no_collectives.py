"""One rank exports while its peer does something else, and the group stays in step."""

import pytest
from support import TIME_BUDGET, write
from support.forks import with_torch
from support.ranks import LOOPBACK
from support.runs import only_bundle

SCRIPT = f"""
    import os, sys, torch, artifacts
    import torch.distributed as dist
    from torch import nn

    if sys.argv[1] == "fsdp2":
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
    peer = os.fork()
    rank = int(peer != 0)
    dist.init_process_group("gloo", f"file://{{os.getcwd()}}/store", rank=rank, world_size=2)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    if sys.argv[1] == "fsdp2":
        mesh = init_device_mesh("cpu", (2,))
        for part in (model[0], model):
            fully_shard(part, mesh=mesh)
    else:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    started = dist.group.WORLD._get_sequence_number_for_group

    try:
        with artifacts.DebugArtifacts(checksums=True, time_budget={TIME_BUDGET}):
            for step in range(3):
                logits = model(torch.randn(3, 4))
                before = started()
                labels = torch.tensor([0, 1, 7 if (step, rank) == (2, 1) else 0])
                loss = nn.functional.cross_entropy(logits, labels)
                if step < 2:
                    loss.backward()
                    optimizer.step()
    except IndexError:
        print("started by the export:", started() - before)
    # The count misses a forked child's collective, which this one would be paired with.
    total = torch.tensor([rank + 1])
    dist.all_reduce(total)
    if peer:
        print("sum:", total.item(), flush=True)
        os.waitpid(peer, 0)
    os._exit(0)
"""


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp2"])
def test_an_export_starts_no_collective(wrapper):
    result = with_torch.python(write("train.py", SCRIPT), wrapper, env=LOOPBACK)

    assert result.stdout == "started by the export: 0\nsum: 3\n", result.stderr
    bundle = only_bundle()
    assert bundle.manifest["complete"] and bundle.status_of("parameters") == "ok"
    assert bundle.data("lock")["checksum_problems"] == []
