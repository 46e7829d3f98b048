"""Distributed runs: real ones on loopback, and simulated ones made with the real writer."""

import json
import socket
import sys

from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor

from . import FIXTURES, TIME_BUDGET
from .forks import with_torch, without_torch

TRAIN = FIXTURES / "distributed" / "train.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
SUPERVISED = ("-m", "artifacts", "run", f"--time-budget={TIME_BUDGET}")
COLLECTIVE = "/site-packages/torch/distributed/distributed_c10d.py"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun_command(*args, ranks=2, port=None):
    address = ("--master-addr=127.0.0.1", f"--master-port={port or free_port()}")
    return ("-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address, *args)


def torchrun(*args, ranks=2, env=None, **options):
    command = torchrun_command(*args, ranks=ranks)
    return with_torch.python(*command, env=LOOPBACK | (env or {}), children=ranks, **options)


def shown(target=".artifacts"):
    result = without_torch.cli("show", "--json", target)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def roles(data):
    return {each["rank"]: each["role"] for each in data["run"]["ranks"]}


def call(line, file="train.py", function="train", code="step()"):
    context = {"first_line": line, "lines": [code]}
    local = {"name": "batch", "type": "Tensor", "text": "float32[32, 128] cpu, -2.1 to 2.3"}
    place = {"file": file, "line": line, "function": function, "user": file == "train.py"}
    return {**place, "context": context, "locals": [local] * 12}


def simulate(
    rank,
    directory=".artifacts",
    *,
    line=20,
    in_collective=False,
    message="it broke",
    torch="2.13.0",
    numpy="2.1",
    config=None,
    files=None,
    **place,
):
    """One rank's bundle. By default all are one node's, started at 100 and failed at 200."""
    place = {
        "id": "default",
        "world_size": 4,
        "node": 0,
        "host": "a",
        "launcher": "first",
        "restart": 0,
        "launcher_started": 95.0,
        "started": 100.0,
        "time": 200.0,
        "step": 5,
        "error": "RuntimeError",
        "symptom": None,
        **place,
    }
    place.setdefault("process", f"{place['launcher']}-{place['started']}-{rank}")
    writer = BundleWriter.create(directory, Redactor(), {"rank": rank, "run": place})
    frames = [call(90, function="<module>", code="train()"), call(line)]
    frames += [call(3000, COLLECTIVE, "all_reduce", "work.wait()")] * in_collective
    failure = {"kind": "exception", "type": place["error"], "message": message, "file": "train.py"}
    failure |= {"line": line, "step": place["step"], "exception": {"frames": frames}}
    config = config or {"lr": 0.1}
    sections = {
        "failure": failure if place["error"] else None,
        "environment": {"python": "3.12.1", "torch": torch},
        "packages": {"packages": [{"name": "numpy", "version": numpy}]},
        "config": {"config": config},
    }
    for name, data in sections.items():
        writer.write_json(f"data/{name}.json", data)
    for name, content in {"index.html": "<p>rank</p>", **(files or {})}.items():
        writer.write_file(name, content)
    writer.update(ids={"config_hash": json.dumps(config).encode().hex()[-12:]})
    writer.commit(complete=True)
    return writer.path


def simulate_crash(culprit, world_size=4, directory=".artifacts", **place):
    """One rank's own error, exported after its peers have lost their connections."""
    place = {"world_size": world_size, "time": 200.0, **place}
    for rank in set(range(world_size)) - {culprit}:
        later = {**place, "time": place["time"] + 1}
        simulate(rank, directory, line=30, in_collective=True, symptom="lost-peer", **later)
    return simulate(culprit, directory, **place)
