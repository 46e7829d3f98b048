"""Updates that overshoot, so that loss and weights grow until they overflow."""

import math
from statistics import median

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.non_finite import Story, blame, kind_of, largest, tell
from ...provenance.tape import Json
from ...wording import number
from ..rule import Rule

# Healthy runs spike, but not to this many times their start, nor for steps on end.
_GROWTH = {"loss": 100, "grad_norm": 1000}
_HUGE_WEIGHT = 1e4


def find(facts: Case) -> list[Finding]:
    story = tell(facts)
    bad = facts.steps.get("first_bad")
    step = story.trace.step if story else bad["step"] if bad else None
    rows = [
        row
        for row in facts.steps.get("history", [])
        if (step is None or row["step"] < step) and not row.get("skipped")
    ]
    if story is not None and _came_with_the_data(story):
        return []
    grown = [key for key in _GROWTH if _has_grown(_finite(rows, key), _GROWTH[key])]
    weight = _largest_weight(story)
    if not grown and not (rows and story and weight > _HUGE_WEIGHT):
        return []
    rates = _finite(
        [row for row in facts.steps["recent"] if step is None or row["step"] < step], "lr"
    )
    ending = ""
    if step is not None:
        ending = f" until step {step} overflows" if story is None else _ending(story)
    evidence = [
        _optimizer(facts, rates),
        _course("Loss", rows, "loss"),
        _course("Gradient norm", rows, "grad_norm"),
        f"The weights have grown to {number(weight)}." if weight > 100 else None,
        f"The first {kind_of(story.accident)} appears at {story.where(story.accident)}."
        if story and story.accident["source"] == "op"
        else None,
    ]
    rate = f" at a learning rate of {number(rates[-1])}" if rates else ""
    subject = "the gradients grow" if grown == ["grad_norm"] else "the loss grows"
    summary = f"Training diverges{rate}: {subject} from step to step{ending}."
    hint = (
        "Lower the learning rate, by 10 to begin with. Also check that gradients are zeroed at "
        "each step and that inputs and targets are normalised; `clip_grad_norm_` bounds the harm."
    )
    return [
        Finding(
            id="divergence",
            severity=blame(facts),
            module=None,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=hint,
        )
    ]


def _came_with_the_data(story: Story) -> bool:
    value = story.trace.values.get(story.accident["value"])
    return story.accident["source"] == "outside" and not (value and value.is_weight)


def _ending(story: Story) -> str:
    what = "the gradient" if story.trace.data["reached"] == "gradient" else "the loss"
    return f", until {what} is {kind_of(story.chain[0])} in step {story.trace.step}"


def _finite(rows: list[Json], key: str) -> list[float]:
    return [row[key] for row in rows if row[key] is not None and math.isfinite(row[key])]


def _has_grown(values: list[float], factor: float) -> bool:
    if len(values) < 2:
        return False
    start = median(map(abs, values[: max(1, min(5, len(values) // 3))]))
    return (
        abs(values[-1]) > factor * start > 0 and abs(values[-1]) >= max(map(abs, values)) / factor
    )


def _largest_weight(story: Story | None) -> float:
    values = story.trace.values.values() if story else ()
    return max((largest(vars(each)) for each in values if each.role == "parameter"), default=0)


def _course(title: str, rows: list[Json], key: str) -> str | None:
    known = [row for row in rows if row[key] is not None]
    shown = [*known[:1], *known[1:][-4:]]
    steps = [f"{number(row[key])} (step {row['step']})" for row in shown]
    return f"{title}: {', '.join(steps)}." if len(steps) > 1 else None


def _optimizer(facts: Case, rates: list[float]) -> str | None:
    if not facts.optimizers:
        return None
    optimizer = facts.optimizers[0]
    settings = optimizer["groups"][0]["settings"] if optimizer["groups"] else {}
    shown = [f"{key}={settings[key]}" for key in ("lr", "momentum") if settings.get(key)]
    rise = ""
    if rates and max(rates) > 2 * rates[0]:
        rise = f"; the rate rose from {number(rates[0])} to {number(max(rates))}"
    return f"The optimizer is {optimizer['type']} with {wording.listed(shown)}{rise}."


RULE = Rule(("divergence",), "numerics", find)
