"""Variable names for generated code."""

import builtins
import keyword
import re

from .._playback.instructions import Instruction
from .._playback.tape import Value
from .._values.redaction.redactor import Redactor

_MAX_LENGTH = 60
_SCRIPT_NAMES = (
    "torch F Path load_file tensors DEVICE found look strided spent failing_call ctx inputs error _"
)


class Variables:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._names: dict[Value, str] = {}
        self._counts = dict.fromkeys([*_SCRIPT_NAMES.split(), *keyword.kwlist, *dir(builtins)], 1)

    def __getitem__(self, value: Value) -> str:
        return self._names[value]

    def name(self, value: Value, hint: str) -> str:
        if value not in self._names:
            self._names[value] = self.fresh(hint)
        return self._names[value]

    def fresh(self, hint: str) -> str:
        # Redaction would not know a secret again once its punctuation is gone.
        stem = re.sub(r"[^A-Za-z0-9]+", "_", self._redactor.text(hint))[-_MAX_LENGTH:].strip("_")
        stem = stem if stem[:1].isalpha() else f"layer_{stem}".rstrip("_")
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 1
        return name


def outside_name(value: Value) -> str:
    """What the user would call a value that a script starts from."""
    if value.maker is not None:
        return f"{value.maker.name}_out"
    is_vague = value.role == "input" and (value.name or "input").startswith(("input[", "args["))
    if is_vague or value.name in (None, "input"):
        return value.variable or value.name or value.role
    return value.name or value.role


def result_name(instruction: Instruction, value: Value) -> str:
    """A module's result goes by the module's name, anything else by its op's."""
    span = instruction.call.span
    if span is not None and span.path and span.result is value:
        return f"{span.path}_out"
    return instruction.call.name
