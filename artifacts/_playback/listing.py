"""A tape as text."""

from typing import Any

import torch

from .._values.text import dtype_name
from .instructions import instruction_of
from .tape import Call, Tape, Value
from .withheld import Screen, Withheld

# Ends the line of the op that failed, in every graph's file.
FAILED = "    # <- failed"


def listing(tape: Tape) -> str:
    """The calls as text, grouped by module, down to the one that failed."""
    lines = [f"# {note}" for note in tape.notes]
    heading, screen = None, Screen(tape)
    for call in tape.calls:
        where = _heading(call)
        if where != heading:
            lines += ["", where]
            heading = where
        lines.append(_line(call, screen) + (FAILED if call is tape.failing_call else ""))
    if tape.error is not None:
        whose = "The playback's own error, not the run's: " if tape.error_is_its_own else ""
        lines += ["", f"# {whose}{type(tape.error).__name__}: {str(tape.error).strip()[:2000]}"]
    if tape.out_of_time:
        lines += ["", "# stopped here: the time budget ran out"]
    return "\n".join(lines).lstrip("\n") + "\n"


def _heading(call: Call) -> str:
    if call.span is None:
        return "# outside the model"
    return f"# {call.span.path or type(call.span.module).__name__}" + (
        f" ({type(call.span.module).__name__})" if call.span.path else ""
    )


def _line(call: Call, screen: Screen) -> str:
    args, kwargs = screen.arguments(instruction_of(call, set()).call)
    arguments = [show(argument) for argument in args]
    arguments += [f"{name}={show(argument)}" for name, argument in kwargs.items()]
    text = f"{call.name}({', '.join(arguments)})"
    made = [value for value in call.outputs if value.maker is call]
    if not made:
        return text
    results = ", ".join(f"%{value.index}: {_type(value)}" for value in made[:8])
    return f"{results} = {text}{non_finite_flag(made)}"


def non_finite_flag(values: list[Value]) -> str:
    scans = [value.scan for value in values if value.scan and not value.scan.is_finite]
    kinds = sorted({"NaN" if scan.nan else "Inf" for scan in scans})
    return f"    # has {' and '.join(kinds)}" if kinds else ""


def _type(value: Value) -> str:
    return f"{dtype_name(value.dtype)}{value.shape or []}"


def type_text(value: Value) -> str:
    return _type(value) + ("" if value.device.type == "cpu" else f" {value.device}")


def show(argument: Any, depth: int = 2) -> str:
    """An argument in a few characters. Long lists of numbers may be data, and stay out."""
    if isinstance(argument, Value):
        if argument.maker is not None:
            return f"%{argument.index}"
        return f"{argument.name or argument.variable or argument.role}: {_type(argument)}"
    if isinstance(argument, Withheld):
        value = argument.value
        return f"<{len(value)} items>" if type(value) is list else f"<{type(value).__name__}>"
    if isinstance(argument, (tuple, list)):
        if not depth or len(argument) > 8:
            return f"<{len(argument)} items>"
        return "[" + ", ".join(show(item, depth - 1) for item in argument) + "]"
    if isinstance(argument, slice):
        parts = (argument.start, argument.stop, *([argument.step] if argument.step else []))
        return ":".join("" if part is None else show(part, 0) for part in parts)
    if isinstance(argument, str):
        return repr(argument) if len(argument) <= 80 else "<text>"
    plain = (bool, int, float, complex, type(None), type(...), torch.dtype, torch.device)
    return repr(argument) if isinstance(argument, plain) else f"<{type(argument).__name__}>"
