"""How a bundle says that its run ended, and whether two runs ended alike."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from .._records.failure import Failure
from .._records.steps import Steps
from .._storage.bundle_data import BundleData
from .._values.redaction.keys import could_be

NON_FINITE = "non-finite"
# These come from outside, wherever the script happens to be.
_UNPLACED = ("KeyboardInterrupt", "SIGHUP", "SIGINT", "SIGKILL", "SIGQUIT", "SIGTERM", "SIGXCPU")
_INCIDENTAL = re.compile(r"0x[0-9a-fA-F]+|\btmp\w{8}\b|[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?")
_SHOWN_CHARACTERS = 200


@dataclass
class Point:
    block: int | None = None
    steps_before: int = 0
    state: dict[str, Any] = field(default_factory=dict)
    device_seeds: dict[str, Any] = field(default_factory=dict)


@dataclass
class Start:
    cwd: str | None = None
    hash_seed: str | None = None
    entropy: str | None = None
    points: list[Point] = field(default_factory=list)
    typed_with_tilde: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Ending:
    """A failure, or NaN or Inf in the weights of a run that raised nothing."""

    kind: str
    type: str = ""
    message: str = ""
    file: str | None = None
    line: int | None = None
    function: str | None = None
    # Counted from the start's last point, which `block` names.
    step: int | None = None
    block: int | None = None
    source: tuple[str, ...] = ()
    exit_code: int | None = None

    @classmethod
    def of(cls, facts: BundleData) -> Ending | None:
        point = ((facts.section("start", Start) or Start()).points or [Point()])[-1]

        def own(step: int | None) -> int | None:
            return None if step is None else max(step - point.steps_before, 0)

        if (failure := facts.failure) is not None:
            place = (failure.file, failure.line, failure.function)
            error = (failure.kind, failure.type, failure.message)
            source = _source(facts, failure)
            return cls(*error, *place, own(failure.step), point.block, source, failure.exit_code)
        steps = facts.steps or Steps()
        parameters = facts.parameters.parameters if facts.parameters else []
        is_spoiled = any("trainable" in p.status and (p.nan or p.inf) for p in parameters)
        # The weights are out of reach if the model did not outlive the function that trained it.
        if is_spoiled or (steps.first_bad and not parameters):
            step = steps.first_bad.step if steps.first_bad else steps.completed
            return cls(NON_FINITE, step=own(step), block=point.block)
        return None

    def __str__(self) -> str:
        if self.kind == NON_FINITE:
            return "NaN or Inf in the weights" + _optional(", from step", self.step)
        message = " ... ".join(_gist(self.message))[:_SHOWN_CHARACTERS]
        place = f"{self.file}:{self.line}" if self.file and self.line else None
        what = f"{self.type}: {message}" if message else self.type
        details = ", ".join(filter(None, [place, _optional("step", self.step)]))
        return f"{what} ({details})" if details else what

    def is_like(self, today: Ending) -> bool:
        """Edits move lines and change sizes, so neither line numbers nor numbers count."""
        if (self.kind, self.type) != (today.kind, today.type):
            return False
        if self.type in _UNPLACED:
            return True
        if self.exit_code != today.exit_code:
            return False
        return _same_words(self.message, today.message) and self._is_at_place_of(today)

    def _is_at_place_of(self, today: Ending) -> bool:
        if self.file is None or today.file is None:
            return True
        if (_base_name(self.file), self.function) != (_base_name(today.file), today.function):
            return False
        # A loop that spins is caught at any of its lines.
        if self.kind == "hang":
            return True
        # If the old statement is gone, today's may be its edited form.
        old = self._statement
        return old in (None, today._statement) or old not in today.source

    @property
    def _statement(self) -> str | None:
        line = self.line or 0
        return self.source[line - 1] if 0 < line <= len(self.source) else None


def _source(facts: BundleData, failure: Failure) -> tuple[str, ...]:
    files = facts.source.files if facts.source else []
    stored = next((file.stored for file in files if file.path == failure.file), None)
    return tuple(line.strip() for line in (facts.text(stored) or "").split("\n"))


def _base_name(file: str) -> str:
    """The rest depends on where the project's root is taken to be."""
    return file.rpartition("/")[2]


def _optional(label: str, value: int | None) -> str:
    return "" if value is None else f"{label} {value}"


def _gist(message: str) -> list[str]:
    """The last line too: a DataLoader's and TorchScript's first is the same for every error."""
    lines = message.strip().splitlines()
    return [*lines[:1], *lines[1:][-1:]]


def _same_words(recorded: str, today: str) -> bool:
    """What was redacted matches anything. A path counts by its last part."""
    old, new = (
        _INCIDENTAL.sub("N", re.sub(r"(?<![\w.])~?(?:/[\w.-]+)+/", "", "\n".join(_gist(each))))
        for each in (recorded, today)
    )
    return could_be(old, new)
