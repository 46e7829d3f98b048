"""Updates that overshoot, so that loss and weights grow until they overflow."""

import math
from collections.abc import Iterable
from itertools import takewhile
from statistics import median

from ...._records.findings import Finding
from ...._records.steps import Step
from ...._values.text import number
from ...case import Case
from ...provenance.non_finite import (
    NonFiniteChain,
    could_follow_from_non_finite,
    find_non_finite_origin,
    largest_weight,
)
from ...tape_index import is_weight
from ..rule import Rule, cause_if
from .phrases import kind_of, op_of

# Healthy runs spike, but not to this many times their start, nor for steps on end.
_LOSS_GROWTH, _NORM_GROWTH = 100, 1000
_FINISHED_GROWTH, _LAST_ROWS = 1000, 3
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
    rows = [row for row in _between(_known_steps(case), start, bad_step) if not row.skipped]
    loss_grew = _has_grown(_finite(row.loss for row in rows), _LOSS_GROWTH)
    norm_grew = _has_grown(_finite(row.grad_norm for row in rows), _NORM_GROWTH)
    if case.failure is None and first_bad is None:
        # A last backward that no update follows, as for a saliency map, is not training.
        rows = [row for row in rows if not row.step or row.step != case.steps.completed]
        loss_grew, norm_grew = _ends_diverged(rows), False
    weight = largest_weight(chain) if chain else 0
    if not (loss_grew or norm_grew or (rows and weight > _HUGE_WEIGHT)):
        return []
    onset = bad_step
    if loss_grew:
        onset = _onset([(row.step, row.loss) for row in rows], _LOSS_GROWTH)
    elif norm_grew:
        onset = _onset([(row.step, row.grad_norm) for row in rows], _NORM_GROWTH)
    rate = _rate_before(rows, onset)
    evidence = [
        _optimizer(case, rows, rate),
        _course("Loss", [(row.step, row.loss) for row in rows]),
        _course("Gradient norm", [(row.step, row.grad_norm) for row in rows]),
        f"The weights have grown to {number(weight)}." if weight > 100 else "",
        f"The first {kind_of(chain.origin)} appears at {op_of(case, chain, chain.origin)}."
        if chain and chain.origin.source == "op"
        else "",
    ]
    at = "" if rate is None else f" at a learning rate of {number(rate)}"
    subject = "the gradients grow" if norm_grew and not loss_grew else "the loss grows"
    summary = f"Training diverges{at}: {subject} from step to step{_ending(chain, bad_step)}."
    severity = cause_if(could_follow_from_non_finite(case))
    return [
        Finding(id="divergence", severity=severity, summary=summary, evidence=evidence, hint=_HINT)
    ]


def _came_with_the_data(chain: NonFiniteChain) -> bool:
    tensor = chain.tape.tensor(chain.origin.value)
    return chain.origin.source == "outside" and not (tensor and is_weight(tensor))


def _known_steps(case: Case) -> list[Step]:
    """The thinned history, with the stretches that are known in full in their place."""
    full = [*case.steps.lead_up, *case.steps.recent]
    covered = {row.step for row in full}
    thinned = [row for row in case.steps.history if row.step not in covered]
    return sorted([*thinned, *full], key=lambda row: row.step)


def _between(rows: list[Step], start: int, end: int | None) -> list[Step]:
    return [row for row in rows if row.step >= start and (end is None or row.step < end)]


def _finite(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]


def _has_grown(values: list[float], factor: float) -> bool:
    if len(values) < 2:
        return False
    sizes = [abs(value) for value in values]
    return sizes[-1] > factor * _start(sizes) > 0 and sizes[-1] >= max(sizes) / factor


def _ends_diverged(rows: list[Step]) -> bool:
    """For a run that finished. A critic's loss may rightly grow a hundredfold, or fall below 0."""
    losses = _finite(row.loss for row in rows)
    if len(losses) <= _LAST_ROWS:
        return False
    return min(losses[-_LAST_ROWS:]) > _FINISHED_GROWTH * _start(list(map(abs, losses))) > 0


def _start(sizes: list[float]) -> float:
    return median(sizes[: max(1, min(5, len(sizes) // 3))])


def _onset(values_by_step: list[tuple[int, float | None]], factor: float) -> int:
    """The step from which values that have grown stay above `factor` times their start."""
    known = [(step, abs(size)) for step, value in values_by_step for size in _finite([value])]
    limit = factor * _start([size for _, size in known])
    return min(step for step, _ in takewhile(lambda pair: pair[1] > limit, reversed(known)))


def _rate_before(rows: list[Step], step: int | None) -> float | None:
    """Of the update that led to this step. A schedule makes any other one a guess."""
    before = [row for row in rows if row.step + 1 == step]
    return before[-1].lr if before else None


def _ending(chain: NonFiniteChain | None, bad_step: int | None) -> str:
    if chain is None:
        return "" if bad_step is None else f" until step {bad_step} overflows"
    what = "the gradient" if chain.tape.record.reached == "gradient" else "the loss"
    return f", until {what} is {kind_of(chain.links[0])} in step {chain.step}"


def _course(title: str, values_by_step: list[tuple[int, float | None]]) -> str:
    known = [(step, value) for step, value in values_by_step if value is not None]
    shown = [f"{number(value)} (step {step})" for step, value in (*known[:1], *known[1:][-4:])]
    return f"{title}: {', '.join(shown)}." if len(shown) > 1 else ""


def _optimizer(case: Case, rows: list[Step], rate: float | None) -> str:
    """Its settings are read at the end of the run, and a schedule may have changed them."""
    if len(case.optimizers) != 1:
        return ""
    optimizer = case.optimizers[0]
    settings = optimizer.groups[0].settings if optimizer.groups else {}
    momentum = settings.get("momentum") if rate and settings.get("lr") == rate else None
    first = next(iter(_finite(row.lr for row in rows)), None)
    has_risen = rate is not None and first is not None and rate > 2 * first
    return (
        f"The optimizer is {optimizer.type}"
        + (f" with momentum={momentum}" if momentum else "")
        + (f"; the rate had risen from {number(first)}." if has_risen else ".")
    )


RULE = Rule(ids=("divergence",), group="numerics", find=find)
