"""What a learning-rate scheduler was set up to do, read from its attributes."""

from __future__ import annotations

from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler

from ...._host.frames import variables
from ...._values import peek

# The last are the keywords of the functions that transformers gives to `LambdaLR`.
_LENGTHS = ("total_steps", "T_max", "num_training_steps")
_SETTINGS = (*_LENGTHS, "step_size", "gamma", "patience", "total_iters", "num_warmup_steps")
_STEPPING_METHODS = ("step", "_initial_step", "__init__")


class Plan(NamedTuple):
    kind: str
    settings: dict[str, float]
    # The rate that a warm-up leads to.
    full_rate: float
    earlier_steps: int
    # `CosineAnnealingLR` does not stop at its end, but climbs again.
    rebounds: bool

    @property
    def length(self) -> float | None:
        return next((self.settings[name] for name in _LENGTHS if name in self.settings), None)

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value:g}" for name, value in self.settings.items())
        return f"{self.kind}({settings})" if settings else self.kind


def plan_of(scheduler: Any) -> Plan:
    own = peek.attributes(scheduler)
    functions = own.get("lr_lambdas") or [None]
    values = {**own, **(functions[0].keywords if isinstance(functions[0], partial) else {})}
    groups = getattr(own.get("optimizer"), "param_groups", ())
    rates = [group.get("max_lr", group.get("initial_lr")) for group in groups]
    return Plan(
        kind=type(scheduler).__name__,
        settings={name: values[name] for name in _SETTINGS if _is_number(values.get(name))},
        full_rate=max(filter(_is_number, rates), default=0.0),
        earlier_steps=int(position_of(scheduler)),
        rebounds=type(scheduler) is CosineAnnealingLR,
    )


def position_of(scheduler: Any) -> float:
    position = vars(scheduler).get("last_epoch")
    return position if isinstance(position, (int, float)) else 0


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float))


def is_inner_step(caller: FrameType) -> bool:
    """Whether a scheduler made this call to `step`: as it is built, as a subclass or as a chain."""
    code = caller.f_code
    if code.co_name not in _STEPPING_METHODS or not code.co_argcount:
        return False
    return isinstance(variables(caller).get(code.co_varnames[0]), LRScheduler)
