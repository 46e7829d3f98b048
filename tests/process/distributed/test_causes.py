"""Causes across ranks, on real gloo. All but one script fail without waiting for a timeout."""

import json
import textwrap
from pathlib import Path

from jsonschema import Draft202012Validator
from support import PROJECT, write
from support.forks import with_torch
from support.ranks import LOOPBACK, SUPERVISED, free_port, shown, torchrun
from support.runs import bundles

import artifacts

QUICK = ("--no-graphs", "--no-replay")
START = """\
import datetime, os, signal, time, torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
dist.init_process_group("gloo")
rank = dist.get_rank()
"""


def script(body):
    return write("train.py", START + textwrap.dedent(body).lstrip("\n"))


def cause_of(data):
    cause = data["findings"][0]
    return cause["id"], (cause["origin"] or {}).get("line"), cause["summary"]


def records():
    return {bundle.manifest["rank"]: bundle.data("collectives") for bundle in bundles()}


def test_a_rank_that_runs_out_of_batches_and_ends_well_is_named():
    body = """
        model = DistributedDataParallel(torch.nn.Linear(2, 1))
        for batch in torch.utils.data.DataLoader(torch.ones(3 + rank, 2)):
            model(batch).sum().backward()
    """
    result = torchrun(*SUPERVISED, *QUICK, script(body))
    data = shown()
    name, line, summary = cause_of(data)
    assert (result.returncode, name, line) == (1, "uneven-batches", 6)
    assert "rank 0 ran out of data after 3 batches in all, while rank 1 had got 4" in summary
    assert (data["rank"], data["run"]["missing"]) == (1, [])
    assert artifacts.load().to_dict()["findings"] == data["findings"]
    last = records()[1]["calls"][-1]
    assert (last["purpose"], last["sizes"], last["completed"]) == ("gradients", [[3]], False)
    schema = json.loads((PROJECT / "docs" / "bundle.schema.json").read_text())
    validator = Draft202012Validator({"$defs": schema["$defs"], "$ref": "#/$defs/collectives"})
    for record in records().values():
        validator.validate(record)


def test_a_short_rank_that_gets_into_its_next_epoch_is_still_named_for_its_batches():
    body = """
        model = DistributedDataParallel(torch.nn.Linear(4, 1))
        loader = torch.utils.data.DataLoader(torch.ones(5 - rank, 4))
        def step(batch):
            model(batch).sum().backward()
            dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=3))
        for epoch in range(2):
            losses = [step(batch) for batch in loader]
            dist.all_reduce(torch.ones(()))
    """
    torchrun(*SUPERVISED, *QUICK, script(body))
    name, line, summary = cause_of(shown())
    assert (name, line) == ("uneven-batches", 11)
    assert "rank 1 ran out of data after 4 batches in all, while rank 0 had got 5" in summary


def test_unequal_sizes_are_named_though_one_rank_aborts_and_the_other_finishes():
    source = f"""\
        import torch, torch.distributed as dist
        address = "tcp://127.0.0.1:{free_port()}"
        def work(rank):
            dist.init_process_group("gloo", address, rank=rank, world_size=2)
            part = torch.ones(5 + rank)
            dist.gather(part, None if rank else [part.clone(), part.clone()])

        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
    """
    result = with_torch.run(*QUICK, write("train.py", source), env=LOOPBACK)
    name, line, summary = cause_of(shown())
    assert (name, line) == ("collective-mismatch", 6)
    assert "float32 [5] on rank 0 and float32 [6] on rank 1" in summary
    assert summary in result.stderr.splitlines()[-1]


def test_models_that_differ_are_named_by_the_parameter():
    body = """
        model = torch.nn.Sequential(torch.nn.Embedding(4 + rank, 2))
        DistributedDataParallel(model)
        dist.barrier()
    """
    torchrun(*SUPERVISED, *QUICK, script(body))
    name, line, summary = cause_of(shown())
    assert (name, line) == ("models-differ", 5)
    assert "`0.weight` has shape [4, 2] on rank 0 and [5, 2] on rank 1" in summary


def test_a_killed_rank_keeps_its_collectives():
    body = """
        dist.all_reduce(torch.ones(2, 3))
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()
    """
    torchrun(*SUPERVISED, *QUICK, script(body))
    name, _, summary = cause_of(shown())
    assert name == "rank-died" and summary.startswith("Rank 1 died of SIGKILL")
    record = records()[1]
    (call,) = record["calls"]
    assert (call["op"], call["sizes"]) == ("all_reduce", [[2, 3]])
    assert record["stacks"][call["stack"]][-1]["line"] == 5


def test_a_healthy_run_starts_no_more_collectives_and_leaves_no_file():
    body = """
        total = torch.tensor([rank + 1])
        dist.all_reduce(total)
        if rank == 0:
            time.sleep(0.5)
            print(total.item(), dist.group.WORLD._get_sequence_number_for_group())
    """
    result = torchrun(*SUPERVISED, script(body))
    assert (result.returncode, result.stdout) == (0, "3 1\n")
    assert [path.name for path in Path().iterdir()] == ["train.py"]
