"""What the recorder adds to a training step, with the heartbeat that `artifacts run` adds."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from .measuring import Result, environment, resident_mb, seconds

LONG_RUN_STEPS = 100_000


def make_step(size: str) -> Callable[[], None]:
    import torch
    from torch import nn

    class Small(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = nn.Sequential(
                *(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.1)),
                *(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)),
            )

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.layers(x)

    class Transformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = nn.Embedding(1000, 128)
            layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2)
            self.head = nn.Linear(128, 10)

        def forward(self, ids: torch.Tensor) -> torch.Tensor:
            return self.head(self.encoder(self.embed(ids)).mean(1))

    is_small = size == "small"
    model = Small() if is_small else Transformer()
    batch = torch.randn(32, 64) if is_small else torch.randint(1000, (8, 48))
    labels = torch.randint(10, (len(batch),))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), labels).backward()
        optimizer.step()

    return step


def compare(size: str, rounds: int, steps: int) -> dict[str, float]:
    """Rounds with and without the recorder's hooks alternate, so that drift hits both alike."""
    from artifacts._recorder import recorder

    step = make_step(size)
    active = recorder.active()
    assert active is not None and active.observer is not None

    def round_median() -> float:
        step()
        return median(seconds(step) for _ in range(steps))

    pairs = []
    for _ in range(rounds):
        recorded = round_median()
        active.observer.detach()
        pairs.append((round_median(), recorded))
        active.observer.attach()
    assert active.fault is None and active.history.count >= rounds * steps
    return {
        "bare": median(bare for bare, _ in pairs),
        "extra": median(recorded - bare for bare, recorded in pairs),
        "ratio": median(recorded / bare for bare, recorded in pairs),
    }


def long_run() -> dict[str, float]:
    step = make_step("small")
    readings = []
    for index in range(1, LONG_RUN_STEPS + 1):
        step()
        if index in (LONG_RUN_STEPS // 10, LONG_RUN_STEPS):
            readings.append(resident_mb())
    return {"growth": readings[1] - readings[0]}


def under_artifacts_run(call: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(f"import json\nfrom {__name__} import *\nprint(json.dumps({call}))\n")
        command = [sys.executable, "-m", "artifacts", "run", script.name]
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment()))


def measure() -> Iterator[Result]:
    large = under_artifacts_run("compare('transformer', 120, 3)")
    yield Result(
        f"Recording a transformer step of {large['bare'] * 1e3:.0f} ms",
        f"{large['ratio']:.3f} times the bare step",
        "1.03",
        large["ratio"] <= 1.03,
    )
    small = under_artifacts_run("compare('small', 60, 100)")
    yield Result(
        f"Recording a step of {small['bare'] * 1e3:.2f} ms",
        f"{small['extra'] * 1e6:.0f} µs more",
        "150 µs",
        small["extra"] <= 150e-6,
    )
    growth = under_artifacts_run("long_run()")["growth"]
    yield Result(
        f"Recording {LONG_RUN_STEPS:,} steps",
        f"{growth:+.1f} MB after the first tenth",
        "flat",
        growth < 2,
    )
