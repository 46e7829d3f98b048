"""What a replay has to show: an error, or the birth of a NaN or Inf."""

from dataclasses import dataclass, field

from .._containment import Unavailable
from .._playback.instructions import Instruction
from .._playback.tape import Call, Tape, Value
from .._records.tape import NonFiniteKind
from .early_updates import EarlyUpdate

COMPILE, SCRIPT = "compile", "script"


@dataclass
class Birth:
    """Where to look for a NaN or Inf, and what to say on finding it."""

    label: str
    kind: NonFiniteKind
    values: list[Value]
    # The instruction that computes the values. None if they came from outside.
    instruction: Instruction | None = None
    # If so, it is their gradients that turn bad, in the backward of `instruction`.
    in_backward: bool = False
    magnitude: float = 1.0
    # If so, the values held it when the step first met them.
    is_given: bool = False


@dataclass
class Goal:
    tape: Tape
    instructions: list[Instruction]
    # What even the shortest script needs.
    core: list[Instruction] = field(default_factory=list)
    failing: Instruction | None = None
    birth: Birth | None = None
    # What a script that stops short of the loss runs backward from.
    roots: list[Value] = field(default_factory=list)
    # Values whose graphs an earlier backward had freed.
    spent: list[Value] = field(default_factory=list)
    update: EarlyUpdate | None = None
    # What ran the failing call and gave the error its form: COMPILE or SCRIPT.
    wrapper: str | None = None
    # See `graph_breaks.GraphBreak`.
    use: str | None = None
    notes: list[str] = field(default_factory=list)

    def fail_at(self, failing: Instruction) -> None:
        """Nothing after it ran."""
        self.failing = failing
        del self.instructions[self.instructions.index(failing) + 1 :]

    def readers_of(self, *values: Value) -> list[Instruction]:
        return [reader for reader in self.instructions if {*reader.reads} & {*values}]


def instruction_at(goal: Goal, call: Call) -> Instruction:
    """A Function that is one call on the tape has several instructions; this is the last."""
    instructions = [
        instruction for instruction in goal.instructions if instruction.call.index == call.index
    ]
    if not instructions:
        raise Unavailable(f"{call.name} makes no torch call that could be written down")
    is_whole = any(span.call is call for span in goal.tape.functions)
    return instructions[-1] if is_whole else instructions[0]


def floats(values: list[Value]) -> list[Value]:
    return list(dict.fromkeys(value for value in values if value.dtype.is_floating_point))


def differentiable(values: list[Value]) -> list[Value]:
    """A value can come to need a gradient after it was made, so the flag is only a preference."""
    return floats([value for value in values if value.requires_grad]) or floats(values)[:1]
