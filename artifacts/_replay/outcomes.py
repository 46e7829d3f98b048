"""How a script ended, and whether that is the failure that was recorded. Needs no torch."""

import re
from dataclasses import dataclass
from typing import Any

from .._values.redaction.keys import could_be

NON_FINITE = "FloatingPointError"
_NUMBER = re.compile(r"-?\d+")
# Its first line is the same for every error; the last is the error itself.
_TORCHSCRIPT = "The following operation failed in the TorchScript interpreter"


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # A user's own `__str__`.
        return ""


def is_from_dynamo(error: BaseException | None) -> bool:
    return type(error).__module__.startswith("torch._dynamo")


def _headline(message: str) -> str:
    lines = message.strip().splitlines() or [""]
    return " ".join([lines[0], *lines[1:][-1:]]) if lines[0].startswith(_TORCHSCRIPT) else lines[0]


@dataclass(frozen=True)
class ErrorSignature:
    type: str
    message: str

    @classmethod
    def of(cls, kind: str, message: str) -> "ErrorSignature":
        return cls(kind, _headline(message))

    @classmethod
    def of_error(cls, error: BaseException) -> "ErrorSignature":
        return cls.of(type(error).__name__, message_of(error))

    @classmethod
    def from_data(cls, data: Any) -> "ErrorSignature | None":
        fields = [data.get(name) for name in ("type", "message")] if isinstance(data, dict) else []
        return (
            cls.of(*map(str, fields))
            if fields and all(isinstance(each, str) for each in fields)
            else None
        )

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type

    @property
    def is_about_values(self) -> bool:
        return self.type == NON_FINITE

    def is_like(self, other: "ErrorSignature | None", *, exact: bool) -> bool:
        """Numbers count only if `exact`. What was redacted from this one matches anything."""
        if other is None or other.type != self.type:
            return False
        ours, theirs = (
            each.message if exact else _NUMBER.sub("N", each.message) for each in (self, other)
        )
        return could_be(ours, theirs)


@dataclass(frozen=True)
class Outcome:
    # None if the script ran to its end.
    failure: ErrorSignature | None
    # The script's own line that raised.
    line: int | None = None

    def __str__(self) -> str:
        return f"raised {self.failure}" if self.failure else "ran without an error"
