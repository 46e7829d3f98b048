"""How an export's time and memory grow with ten times the parameters, tensors or source files."""

import importlib
import sys
from collections.abc import Iterator
from pathlib import Path

from .measuring import Result, extra_mb, in_fresh_process, seconds

SIZES = {"parameters": 20_000_000, "tensors": 1_000, "source files": 200}


def export_cost(kind: str, amount: int) -> dict[str, float]:
    """A second export, so that the imports of the first do not flatter the ratio."""
    import torch
    from torch import nn

    import artifacts

    def export(model: nn.Module) -> None:
        artifacts.export(model=model, graphs=False, replay=False)

    model: nn.Module = nn.Linear(2, 2)
    export(model)
    if kind == "parameters":
        model = nn.ParameterList(torch.rand(amount // 10) for _ in range(10))
    elif kind == "tensors":
        model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(amount // 2)))
    else:
        sys.path.insert(0, str(Path.cwd()))
        body = "".join(f"def f{n}(x):\n    return x + {n}\n\n" for n in range(40))
        for index in range(amount):
            Path(f"part_{index}.py").write_text(body)
        importlib.invalidate_caches()
        for index in range(amount):
            importlib.import_module(f"part_{index}")
    memory = extra_mb(lambda: export(model))
    return {"seconds": min(seconds(lambda: export(model)) for _ in range(3)), "memory": memory}


def measure() -> Iterator[Result]:
    for kind, amount in SIZES.items():
        small, large = (in_fresh_process(export_cost, kind, n) for n in (amount, amount * 10))
        ratio = large["seconds"] / small["seconds"]
        measured, target, met = f"{ratio:.1f} times the time", "12 times", ratio <= 12
        if kind == "parameters":
            measured += f"; {small['memory']:.0f} and {large['memory']:.0f} MB extra"
            target += "; memory flat"
            met = met and large["memory"] < small["memory"] + 16
        yield Result(f"Ten times the {kind} ({amount:,} to {amount * 10:,})", measured, target, met)
