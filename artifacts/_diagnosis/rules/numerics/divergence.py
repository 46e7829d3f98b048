"""Updates that overshoot, so that loss and weights grow until they overflow."""

import math
from collections.abc import Iterable
from statistics import median

from ...._records.findings import Finding
from ...._records.steps import Step
from ...._values.text import listed
from ...case import Case
from ...provenance.non_finite import (
    NonFiniteChain,
    could_follow_from_non_finite,
    find_non_finite_origin,
    magnitude,
)
from ...tape_index import is_weight
from ...wording import number
from ..rule import Rule, cause_if
from .phrases import kind_of, op_of

# Healthy runs spike, but not to this many times their start, nor for steps on end.
_LOSS_GROWTH, _NORM_GROWTH = 100, 1000
_HUGE_WEIGHT = 1e4
_HINT = (
    "Lower the learning rate, by 10 to begin with. Also check that gradients are zeroed at "
    "each step and that inputs and targets are normalised; `clip_grad_norm_` bounds the harm."
)


def find(case: Case) -> list[Finding]:
    chain = find_non_finite_origin(case)
    if chain is not None and _came_with_the_data(chain):
        return []
    first_bad = chain or case.steps.first_bad
    bad_step = first_bad.step if first_bad else None
    start = case.steps.discarded_before or 0
    rows = [row for row in _between(case.steps.history, start, bad_step) if not row.skipped]
    loss_grew = _has_grown(_finite(row.loss for row in rows), _LOSS_GROWTH)
    norm_grew = _has_grown(_finite(row.grad_norm for row in rows), _NORM_GROWTH)
    weight = _largest_weight(chain) if chain else 0
    if not (loss_grew or norm_grew or (rows and weight > _HUGE_WEIGHT)):
        return []
    rates = _finite(row.lr for row in _between(case.steps.recent, start, bad_step))
    evidence = [
        _optimizer(case, rates),
        _course("Loss", [(row.step, row.loss) for row in rows]),
        _course("Gradient norm", [(row.step, row.grad_norm) for row in rows]),
        f"The weights have grown to {number(weight)}." if weight > 100 else "",
        f"The first {kind_of(chain.origin)} appears at {op_of(case, chain, chain.origin)}."
        if chain and chain.origin.source == "op"
        else "",
    ]
    rate = f" at a learning rate of {number(rates[-1])}" if rates else ""
    subject = "the gradients grow" if norm_grew and not loss_grew else "the loss grows"
    summary = f"Training diverges{rate}: {subject} from step to step{_ending(chain, bad_step)}."
    severity = cause_if(could_follow_from_non_finite(case))
    return [
        Finding(id="divergence", severity=severity, summary=summary, evidence=evidence, hint=_HINT)
    ]


def _came_with_the_data(chain: NonFiniteChain) -> bool:
    tensor = chain.tape.tensor(chain.origin.value)
    return chain.origin.source == "outside" and not (tensor and is_weight(tensor))


def _between(rows: list[Step], start: int, end: int | None) -> list[Step]:
    return [row for row in rows if row.step >= start and (end is None or row.step < end)]


def _finite(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]


def _has_grown(values: list[float], factor: float) -> bool:
    if len(values) < 2:
        return False
    sizes = [abs(value) for value in values]
    start = median(sizes[: max(1, min(5, len(sizes) // 3))])
    return sizes[-1] > factor * start > 0 and sizes[-1] >= max(sizes) / factor


def _largest_weight(chain: NonFiniteChain) -> float:
    tensors = chain.tape.record.values
    return max((magnitude(tensor) for tensor in tensors if tensor.role == "parameter"), default=0)


def _ending(chain: NonFiniteChain | None, bad_step: int | None) -> str:
    if chain is None:
        return "" if bad_step is None else f" until step {bad_step} overflows"
    what = "the gradient" if chain.tape.record.reached == "gradient" else "the loss"
    return f", until {what} is {kind_of(chain.links[0])} in step {chain.step}"


def _course(title: str, values_by_step: list[tuple[int, float | None]]) -> str:
    known = [(step, value) for step, value in values_by_step if value is not None]
    shown = [f"{number(value)} (step {step})" for step, value in (*known[:1], *known[1:][-4:])]
    return f"{title}: {', '.join(shown)}." if len(shown) > 1 else ""


def _optimizer(case: Case, rates: list[float]) -> str:
    if not case.optimizers:
        return ""
    optimizer = case.optimizers[0]
    settings = optimizer.groups[0].settings if optimizer.groups else {}
    shown = [f"{key}={settings[key]}" for key in ("lr", "momentum") if settings.get(key)]
    rise = ""
    if rates and max(rates) > 2 * rates[0]:
        rise = f"; the rate rose from {number(rates[0])} to {number(max(rates))}"
    return f"The optimizer is {optimizer.type} with {listed(shown)}{rise}."


RULE = Rule(ids=("divergence",), group="numerics", find=find)
