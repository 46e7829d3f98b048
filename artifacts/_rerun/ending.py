"""How a bundle says that its run ended, and whether two runs ended alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final, Literal

from .._records.error_signature import ErrorSignature, Strictness, first_and_last_line
from .._records.failure import Failure, FailureKind
from .._records.start import Start
from .._records.steps import Steps
from .._storage.bundle_data import BundleData

NON_FINITE: Final = "non-finite"
# These come from outside, wherever the script happens to be.
_UNPLACED = ("KeyboardInterrupt", "SIGHUP", "SIGINT", "SIGKILL", "SIGQUIT", "SIGTERM", "SIGXCPU")
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Ending:
    """A failure, or NaN or Inf in the weights of a run that raised nothing."""

    kind: FailureKind | Literal["non-finite"]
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
    def of(cls, bundle: BundleData) -> Ending | None:
        point = (bundle.start or Start()).last_point

        def own(step: int | None) -> int | None:
            return None if step is None else max(step - point.steps_before, 0)

        if (failure := bundle.failure) is not None:
            place = (failure.file, failure.line, failure.function)
            error = (failure.kind, failure.type, failure.message)
            source = _source(bundle, failure)
            return cls(*error, *place, own(failure.step), point.block, source, failure.exit_code)
        steps = bundle.steps or Steps()
        parameters = bundle.parameters.parameters if bundle.parameters else []
        is_spoiled = any(
            "trainable" in weight.status and (weight.nan or weight.inf) for weight in parameters
        )
        # The weights are out of reach if the model did not outlive the function that trained it.
        if is_spoiled or (steps.first_bad and not parameters):
            step = steps.first_bad.step if steps.first_bad else steps.completed
            return cls(NON_FINITE, step=own(step), block=point.block)
        return None

    def __str__(self) -> str:
        if self.kind == NON_FINITE:
            return "NaN or Inf in the weights" + _optional(", from step", self.step)
        message = " ... ".join(first_and_last_line(self.message))[:_SHOWN_CHARACTERS]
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
        old, new = (ErrorSignature(ending.type, ending.message) for ending in (self, today))
        return old.is_like(new, Strictness.ANOTHER_RUN) and self._is_at_place_of(today)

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


def _source(bundle: BundleData, failure: Failure) -> tuple[str, ...]:
    files = bundle.source.files if bundle.source else []
    stored = next((file.stored for file in files if file.path == failure.file), None)
    return tuple(line.strip() for line in (bundle.text(stored) or "").split("\n"))


def _base_name(file: str) -> str:
    """The rest depends on where the project's root is taken to be."""
    return file.rpartition("/")[2]


def _optional(label: str, value: int | None) -> str:
    return "" if value is None else f"{label} {value}"
