"""Code that runs eagerly and that Dynamo refused under `fullgraph=True`.

The script hands Dynamo the same construct, so the refusal is torch's own.
"""

import re
from typing import Any, NamedTuple

from .instructions import Instruction
from .outcomes import is_from_dynamo, message_of

_LEAVE_THE_GRAPH = ("bool", "item", "tolist", "numpy", "int", "float")
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_COMPARISON = re.compile(rf"data-dependent expression [a-z]+\d+ ([<>]=? {_NUMBER}) \(")
_EQUALITY = re.compile(rf"data-dependent expression (Eq|Ne)\([a-z]+\d+, ({_NUMBER})\)")


class GraphBreak(NamedTuple):
    step: Instruction
    # What Python did with the step's result, `{}`. None if Dynamo refused the step itself.
    use: str | None


def find(steps: list[Instruction], error: BaseException) -> GraphBreak | None:
    stack = getattr(error, "real_stack", None) if is_from_dynamo(error) else None
    for frame in reversed(stack or ()):
        lines = {step: _line_in(step, frame) for step in steps}
        there = [step for step in steps if lines[step] == frame.lineno]
        if "builtin operator `print`" in message_of(error):
            before = [step for step in steps if step.makes and 0 < lines[step] <= frame.lineno]
            there = [step for step in there if step.makes] or before
            return GraphBreak(there[-1], "print({})") if there else None
        if leaving := [step for step in there if step.call.name in _LEAVE_THE_GRAPH]:
            return GraphBreak(leaving[0], _use(leaving[0], message_of(error)))
        if there:
            return GraphBreak(there[-1], None)
    return None


def _line_in(step: Instruction, frame: Any) -> int:
    sites = (step.call.site, step.call.library_site)
    place = (frame.filename, frame.name)
    return next((each.line for each in sites if each and (each.file, each.function) == place), 0)


def _use(step: Instruction, message: str) -> str | None:
    """The tape ends where a number leaves torch. Dynamo's message tells what it was tested for."""
    if step.call.name == "bool":
        return "if {}:"
    if match := _COMPARISON.search(message):
        return f"if {{}} {match[1]}:"
    if match := _EQUALITY.search(message):
        return f"if {{}} {'==' if match[1] == 'Eq' else '!='} {match[2]}:"
    return None
