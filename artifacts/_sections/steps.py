"""The recorder's history: loss, gradient norm, learning rate and input shapes by step."""

import math
from typing import Any

from torch import Tensor

from .._containment import Unavailable
from .._recorder.passes import Pass
from .._scene.scene import Captured, Scene
from .._torch.statistics import tensor_statistics


def capture(scene: Scene) -> Captured:
    recorder = scene.recorder
    if recorder is None or recorder.observer is None:
        raise Unavailable("steps are recorded under `artifacts run`, `with` and `install()`")
    observer = recorder.observer
    health = observer.health
    health.read_finished(wait=True)
    bad = health.bad
    first_bad = None
    if bad is not None:
        first_bad = {"step": bad.pass_.step, "what": bad.what, "weights_lost": bad.reason}
    curve = recorder.history.curve()
    if bad is None and (loss := _unused_bad_loss(observer.current)) is not None:
        first_bad = {"step": recorder.step, "what": "loss", "weights_lost": None}
        curve.append({"step": recorder.step, "loss": loss, "grad_norm": None})
    return Captured(
        {
            "completed": recorder.step,
            "recent": list(recorder.history.recent),
            "history": curve,
            "first_bad": first_bad,
            "last_pass": _describe(observer.current),
            "bad_pass": _describe(bad.pass_ if bad else None),
            "before_bad_pass": _describe(bad.before if bad else None),
            "pass_before": _describe(observer.previous),
            "recovered": health.recovered_count,
            "last_recovered_step": health.last_recovered_step,
            "scaler_skips": health.scaler_skips,
            "fault": recorder.fault,
        }
    )


def _unused_bad_loss(record: Pass) -> float | None:
    """A script that checks its loss stops before the backward at which the recorder reads it."""
    losses = [each for each in record.differentiable_results() if each.numel() == 1]
    statistics = vars(tensor_statistics(losses[-1])) if losses else {}
    return math.nan if statistics.get("nan") else math.inf if statistics.get("inf") else None


def _describe(record: Pass | None) -> dict[str, Any] | None:
    if record is None or not record.module_calls:
        return None
    inputs = record.inputs()
    return {
        "step": record.step,
        "finished": record.closed,
        "grad_enabled": record.module_calls[0].grad_enabled,
        "inputs": [each | _range(inputs[each["name"]]) for each in record.describe_inputs()],
    }


def _range(tensor: Tensor) -> dict[str, Any]:
    statistics = vars(tensor_statistics(tensor))
    return {key: statistics[key] for key in ("min", "max", "nan", "inf")}
