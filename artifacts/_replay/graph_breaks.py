"""Code that runs eagerly and that Dynamo refused under `fullgraph=True`.

The script hands Dynamo the same construct, so the refusal is torch's own.
"""

import re
from typing import Any, NamedTuple

from .._playback.instructions import Instruction
from .outcomes import is_from_dynamo, message_of

_LEAVE_THE_GRAPH = ("bool", "item", "tolist", "numpy", "int", "float")
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_COMPARISON = re.compile(rf"data-dependent expression [a-z]+\d+ ([<>]=? {_NUMBER}) \(")
_EQUALITY = re.compile(rf"data-dependent expression (Eq|Ne)\([a-z]+\d+, ({_NUMBER})\)")


class GraphBreak(NamedTuple):
    instruction: Instruction
    # What Python did with its result, `{}`. None if Dynamo refused the instruction itself.
    use: str | None


def find(instructions: list[Instruction], error: BaseException) -> GraphBreak | None:
    stack = getattr(error, "real_stack", None) if is_from_dynamo(error) else None
    for frame in reversed(stack or ()):
        lines = {instruction: _line_in(instruction, frame) for instruction in instructions}
        there = [instruction for instruction in instructions if lines[instruction] == frame.lineno]
        if "builtin operator `print`" in message_of(error):
            before = [
                instruction
                for instruction in instructions
                if instruction.makes and 0 < lines[instruction] <= frame.lineno
            ]
            there = [instruction for instruction in there if instruction.makes] or before
            return GraphBreak(there[-1], "print({})") if there else None
        if leaving := [
            instruction for instruction in there if instruction.call.name in _LEAVE_THE_GRAPH
        ]:
            return GraphBreak(leaving[0], _use(leaving[0], message_of(error)))
        if there:
            return GraphBreak(there[-1], None)
    return None


def _line_in(instruction: Instruction, frame: Any) -> int:
    sites = (instruction.call.site, instruction.call.library_site)
    place = (frame.filename, frame.name)
    return next((site.line for site in sites if site and (site.file, site.function) == place), 0)


def _use(instruction: Instruction, message: str) -> str | None:
    """The tape ends where a number leaves torch. Dynamo's message tells what it was tested for."""
    if instruction.call.name == "bool":
        return "if {}:"
    if match := _COMPARISON.search(message):
        return f"if {{}} {match[1]}:"
    if match := _EQUALITY.search(message):
        return f"if {{}} {'==' if match[1] == 'Eq' else '!='} {match[2]}:"
    return None
