"""What an export costs for a model of GPT-2's size, and for a crash in distilgpt2."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from .measuring import Result, environment, extra_mb, in_fresh_process, seconds

REPEATS = 5
CRASH = """
import pathlib, time, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
for step in range(3):
    ids = torch.randint(50257, (2, 32))
    labels = ids if step < 2 else ids[:, 1:]
    try:
        loss = model(ids, labels=labels).loss
    finally:
        pathlib.Path("crashed").write_text(str(time.time()))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def gpt2() -> Any:
    import transformers

    return transformers.GPT2LMHeadModel(transformers.GPT2Config())


def statistics_cost() -> dict[str, float]:
    from artifacts._torch.statistics import tensor_statistics

    weights = [each.detach() for each in gpt2().parameters()]

    def describe() -> None:
        for each in weights:
            tensor_statistics(each)

    def add_up() -> None:
        for each in weights:
            each.sum()

    memory = extra_mb(describe)
    passes = median(seconds(describe) / seconds(add_up) for _ in range(REPEATS))
    return {"passes": passes, "memory": memory}


def first_export() -> float:
    import artifacts

    model = gpt2()
    return seconds(lambda: artifacts.export(model=model, graphs=False, replay=False))


def collect_env() -> float:
    from torch.utils.collect_env import get_pretty_env_info

    return seconds(get_pretty_env_info)


def crash_to_bundle() -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.py").write_text(CRASH)
        command = [sys.executable, "-m", "artifacts", "run", "train.py"]
        subprocess.run(command, cwd=folder, env=environment(), capture_output=True)
        bundle = folder / ".artifacts" / "0001"
        assert json.loads((bundle / "data/replay.json").read_text())["verdict"] == "reproduced"
        assert json.loads((bundle / "data/findings.json").read_text())[0]["severity"] == "cause"
        finished = (bundle / "manifest.json").stat().st_mtime
        return finished - float((folder / "crashed").read_text())


def measure() -> Iterator[Result]:
    cost = in_fresh_process(statistics_cost)
    yield Result(
        "Statistics of 124M parameters",
        f"{cost['passes']:.1f} `sum()` passes, {cost['memory']:.0f} MB extra",
        "4 passes, 64 MB",
        cost["passes"] <= 4 and cost["memory"] < 64,
    )
    pairs = [
        (in_fresh_process(first_export), in_fresh_process(collect_env)) for _ in range(REPEATS)
    ]
    export, reference = (median(column) for column in zip(*pairs, strict=True))
    yield Result(
        "A process's first export of that model, with `graphs=False, replay=False`",
        f"{export / reference:.2f} `collect_env` calls ({export:.2f} s)",
        "2",
        export <= 2 * reference,
    )
    crash = median(crash_to_bundle() for _ in range(3))
    yield Result(
        "Crash to finished bundle for distilgpt2, with diagnosis and checked replay",
        f"{crash:.1f} s",
        "10 s",
        crash <= 10,
    )
