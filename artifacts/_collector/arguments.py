"""Checks what users hand to the collector, while the mistake is still theirs to see."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .._own_imports.scope import own_imports
from .._scene.additions import Inputs, MetricAddition
from .._scene.scene import Options
from .._values import peek
from ..errors import ArtifactsError


def wrong_type(what: str, expected: str, value: object) -> ArtifactsError:
    return ArtifactsError(f"{what} must be {expected}, not {type(value).__name__}")


def directory(value: object) -> str | os.PathLike[str]:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type("the output directory", "a path", value)
    if "\0" in os.fspath(value):
        raise ArtifactsError("the output directory's name contains a null character")
    return value


def options(
    *,
    time_budget: object,
    max_tensor_mb: object,
    redact: object,
    silence: object,
    **switches: object,
) -> Options:
    switches["always"] = switches["always"] or switches["check"]
    return Options(
        time_budget=amount("time_budget", time_budget),
        max_tensor_mb=amount("max_tensor_mb", max_tensor_mb, may_be_zero=True),
        redact=_patterns(redact),
        silence=_finding_ids(silence),
        **{name: bool(value) for name, value in switches.items()},
    )


def amount(what: str, value: object, *, may_be_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise wrong_type(what, "a number", value)
    if not math.isfinite(value) or value < 0 or (value == 0 and not may_be_zero):
        least = "0 or more" if may_be_zero else "above 0"
        raise ArtifactsError(f"{what} must be a finite number {least}, not {value}")
    return float(value)


def _one_or_many(value: object) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _finding_ids(value: object) -> tuple[str, ...]:
    given = [text("a finding to silence", item) for item in _one_or_many(value)]
    ids = tuple(part.strip() for item in given for part in item.split(","))
    if ids:
        with own_imports():  # Late: most runs have none.
            from .._diagnosis.rules.table import silent_ids

            known = silent_ids()
        if unknown := [finding_id for finding_id in ids if finding_id not in known]:
            raise ArtifactsError(
                f"cannot silence {unknown[0]!r}; the ids are {', '.join(sorted(known))}"
            )
    return ids


def _patterns(value: object) -> tuple[str, ...]:
    given = _one_or_many(value)
    for pattern in given:
        if not isinstance(pattern, str):
            raise wrong_type("a pattern to redact", "a regular expression in a str", pattern)
    if given:
        from .._values.redaction.redactor import compile_patterns  # Late: most runs have none.

        compile_patterns(given)
    return tuple(given)


def text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(what, "a str", value)
    if not value.strip():
        raise ArtifactsError(f"{what} must not be empty")
    return value


def model(value: object) -> object:
    if not peek.is_module(value):
        raise wrong_type("the model", "a torch.nn.Module instance", value)
    return value


def optimizers(value: object) -> list[object]:
    given = list(value) if isinstance(value, list | tuple) else [value]
    for optimizer in given:
        if not hasattr(optimizer, "param_groups"):
            raise wrong_type("the optimizer", "a torch optimizer or a list of them", optimizer)
    return given


def example_inputs(value: object) -> Inputs | None:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return Inputs(kwargs=dict(value))
    return Inputs(args=tuple(value) if isinstance(value, tuple | list) else (value,))


def dataset(value: object) -> object:
    return _existing("the dataset", value) if isinstance(value, str | os.PathLike) else value


def attachment(data: object) -> bytes | str | Path:
    if isinstance(data, str):
        return data
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if not isinstance(data, os.PathLike):
        raise wrong_type("an attachment", "bytes, a str or a Path", data)
    path = _existing("the attachment", data)
    if not path.is_file():
        raise ArtifactsError(f"the attachment {path} is not a regular file")
    return path


def _existing(what: str, path: str | os.PathLike[str]) -> Path:
    if not os.path.exists(path):
        raise ArtifactsError(f"{what} {os.fspath(path)} does not exist")
    return Path(os.path.abspath(path))


def metric(name: object, value: Any, step: Any) -> MetricAddition:
    name = text("a metric's name", name)
    if isinstance(value, str | bytes):
        raise wrong_type(f"the metric {name!r}", "one number", value)
    try:
        number = float(value.detach() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise wrong_type(f"the metric {name!r}", "one number", value) from None
    try:
        return MetricAddition(name, number, None if step is None else operator.index(step))
    except TypeError:
        raise wrong_type("step", "an integer", step) from None


def exception(value: object) -> BaseException | None:
    if value is not None and not isinstance(value, BaseException):
        raise wrong_type("exception", "an exception instance", value)
    return value
