"""Achieved values against floors and ceilings."""

import logging
from collections.abc import Mapping
from typing import Any

from .._process import run_log
from .._records.metrics import Target
from ..errors import ArtifactsError
from ._logs import logger


def check_targets(
    achieved: Mapping[str, Any],
    *,
    at_least: Mapping[str, Any] | None = None,
    at_most: Mapping[str, Any] | None = None,
) -> bool:
    """Whether every target is met. A missing or NaN value fails; a target of None is no target."""
    floors, ceilings = _targets(at_least, "at_least"), _targets(at_most, "at_most")
    if not isinstance(achieved, Mapping):
        raise ArtifactsError("achieved must map names to numbers")
    results = [
        _check(name, _number(achieved.get(name)), floors.get(name), ceilings.get(name))
        for name in floors | ceilings
    ]
    return all(results)


def _check(name: str, value: float | None, floor: float | None, ceiling: float | None) -> bool:
    passed = (
        value is not None
        and (floor is None or value >= floor)
        and (ceiling is None or value <= ceiling)
    )
    bounds = {"at least": floor, "at most": ceiling}
    logger.log(
        logging.INFO if passed else logging.WARNING,
        "%s: achieved %s, target %s: %s",
        name,
        "no value" if value is None else f"{value:.10g}",
        " and ".join(f"{word} {bound:.10g}" for word, bound in bounds.items() if bound is not None),
        "passed" if passed else "failed",
    )
    run_log.current.targets.append(Target(str(name), value, floor, ceiling, passed))
    return passed


def _targets(given: Mapping[str, Any] | None, argument: str) -> dict[str, float]:
    if given is not None and not isinstance(given, Mapping):
        raise ArtifactsError(f"{argument} must map names to numbers")
    targets = {}
    for name, target in (given or {}).items():
        if (number := _number(target)) is not None and number == number:
            targets[name] = number
        elif target is not None:
            raise ArtifactsError(f"{argument}[{name!r}] must be a number, not {target!r}")
    return targets


def _number(value: Any) -> float | None:
    try:
        return float(value.detach() if hasattr(value, "detach") else value)
    except (OverflowError, RuntimeError, TypeError, ValueError):
        return None
