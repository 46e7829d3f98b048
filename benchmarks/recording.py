"""What the recorder adds to a training step, with the heartbeat that `artifacts run` adds."""

import json
import random
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from .measuring import Result, environment, resident_mb

LONG_RUN_STEPS = 100_000
# Past a model's first steps, which the recorder reads in full.
WARM_UP_STEPS = 100
OTHER_TOOLS = ("DebugUnderflowOverflow", "detect_anomaly")
# They cost enough to show in fewer rounds.
_ROUNDS_PER_TURN_OF_OTHERS = 5

Setting = Callable[[], AbstractContextManager[Any]]


@contextmanager
def _recorded(observer: Any) -> Iterator[None]:
    observer.attach()
    yield
    observer.detach()


@contextmanager
def _underflow_overflow(model: Any) -> Iterator[None]:
    from transformers.debug_utils import DebugUnderflowOverflow

    DebugUnderflowOverflow(model)
    yield
    for module in model.modules():
        module._forward_hooks.clear()


def _settings(observer: Any, model: Any) -> dict[str, Setting]:
    import torch

    warnings.filterwarnings("ignore", "Anomaly Detection")
    settings: dict[str, Setting] = {
        "bare": nullcontext,
        "control": nullcontext,
        "recorder": partial(_recorded, observer),
        "detect_anomaly": torch.autograd.detect_anomaly,
    }
    if find_spec("transformers"):
        settings["DebugUnderflowOverflow"] = partial(_underflow_overflow, model)
    return settings


def _turn(setting: Setting, step: Callable[[], None], steps: int) -> float:
    """The mean, so that what is done at only some steps counts too."""
    with setting():
        step()
        started = perf_counter()
        for _ in range(steps):
            step()
        return (perf_counter() - started) / steps


def compare(workload: str, rounds: int, steps: int) -> dict[str, dict[str, float]]:
    """Each round gives each setting a short turn, in random order, so that drift hits all alike."""
    from artifacts._recorder import recorder

    from . import workloads

    model, step = getattr(workloads, workload)()
    active = recorder.active()
    assert active is not None and active.observer is not None
    for _ in range(WARM_UP_STEPS):
        step()
    active.observer.detach()
    settings, shuffler = _settings(active.observer, model), random.Random(0)
    pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in settings}
    for number in range(rounds):
        with_others = number % _ROUNDS_PER_TURN_OF_OTHERS == 0
        names = [name for name in settings if with_others or name not in OTHER_TOOLS]
        shuffler.shuffle(names)
        times = {name: _turn(settings[name], step, steps) for name in names}
        for name, time in times.items():
            pairs[name].append((times["bare"], time))
    active.observer.attach()
    active.observer.health.write_glanced_rows()
    assert not active.observer.faults_seen
    assert active.history.count == WARM_UP_STEPS + rounds * (steps + 1)
    return {
        name: {
            "seconds": median(time for _, time in found),
            "extra": median(time - bare for bare, time in found),
            "ratio": median(time / bare for bare, time in found),
        }
        for name, found in pairs.items()
    }


def long_run() -> dict[str, float]:
    from . import workloads

    step = workloads.small().step
    readings = []
    for index in range(1, LONG_RUN_STEPS + 1):
        step()
        if index in (LONG_RUN_STEPS // 10, LONG_RUN_STEPS):
            readings.append(resident_mb())
    return {"growth": readings[1] - readings[0]}


def under_artifacts_run(call: str, *flags: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(f"import json\nfrom {__name__} import *\nprint(json.dumps({call}))\n")
        command = [sys.executable, "-m", "artifacts", "run", *flags, script.name]
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment()))


def _as_ratio(figures: dict[str, float]) -> str:
    return f"{figures['ratio']:.3f} times the bare step"


def _as_extra(figures: dict[str, float]) -> str:
    return f"{figures['extra'] * 1e6:,.0f} µs more"


def _beside(found: dict[str, Any], word: Callable[[Any], str]) -> Iterator[Result]:
    yield Result("The same, bare against bare", word(found["control"]), "", True)
    for name in OTHER_TOOLS:
        measured = word(found[name]) if name in found else "not installed"
        yield Result(f"The same with `{name}` in our place", measured, "", True)


def measure() -> Iterator[Result]:
    large = under_artifacts_run("compare('transformer', 200, 4)")
    yield Result(
        f"Recording a transformer step of {large['bare']['seconds'] * 1e3:.0f} ms",
        _as_ratio(large["recorder"]),
        "1.02",
        large["recorder"]["ratio"] <= 1.02,
    )
    yield from _beside(large, _as_ratio)
    small = under_artifacts_run("compare('small', 200, 34)")
    yield Result(
        f"Recording a step of {small['bare']['seconds'] * 1e3:.2f} ms",
        _as_extra(small["recorder"]),
        "150 µs",
        small["recorder"]["extra"] <= 150e-6,
    )
    yield from _beside(small, _as_extra)
    loop = under_artifacts_run("compare('convolutional', 100, 4)")
    yield Result(
        f"Recording a CNN's step of {loop['bare']['seconds'] * 1e3:.0f} ms, with a DataLoader",
        _as_ratio(loop["recorder"]),
        "",
        True,
    )
    yield from _beside(loop, _as_ratio)
    growth = under_artifacts_run("long_run()")["growth"]
    yield Result(
        f"Recording {LONG_RUN_STEPS:,} steps",
        f"{growth:+.1f} MB after the first tenth",
        "flat",
        growth < 2,
    )
