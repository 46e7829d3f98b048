"""The part of a step that one script holds: all of it, a module, an op, or a few calls."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice

from .._playback.instructions import Instruction, ancestors, inputs_of, needed
from .._playback.tape import Value
from .._records.replay import Scope
from .goals import Goal

# How many earlier calls a minimal example takes in, in the order tried.
_CONTEXT = (0, 2, 6, 14)
# `loss.backward()` alone would explain nothing.
_CONTEXT_OF_BACKWARD = (3, 8, 1, 14, 0)


@dataclass
class Excerpt:
    goal: Goal
    scope: Scope
    instructions: list[Instruction]
    # The last instruction, if it is expected to raise.
    failing: Instruction | None = None
    # What to run backward from, in place of the loss that the excerpt does not reach.
    roots: list[Value] = field(default_factory=list)
    # What the NaN or Inf has to reach, and whether that is the value's gradient.
    reached: Value | None = None
    reached_gradient: bool = False

    @property
    def inputs(self) -> list[Value]:
        watched = self.goal.birth.values if self.goal.birth else []
        return inputs_of(self.instructions, [*watched, *([self.reached] if self.reached else [])])


def whole_step(goal: Goal) -> Excerpt:
    tape = goal.tape
    targets = [*goal.core, *([goal.failing] if goal.failing else [])]
    if goal.update is not None:
        return part(goal, "step", set(goal.instructions))
    if goal.birth is None:
        return Excerpt(goal, tape.scope, needed(goal.instructions, targets), goal.failing)
    reached = None if goal.failing else tape.reached_value
    is_gradient = tape.reached == "gradient"
    if is_gradient:
        targets += [
            instruction for instruction in goal.instructions if instruction.call.name == "backward"
        ]
    instructions = needed(goal.instructions, targets, [reached] if reached else [])
    return Excerpt(goal, "step", instructions, goal.failing, [], reached, is_gradient)


def part(goal: Goal, scope: Scope, allowed: Collection[Instruction]) -> Excerpt:
    roots = goal.roots
    instructions = [
        instruction
        for instruction in goal.instructions
        if instruction in allowed or instruction in goal.core
    ]
    instructions = needed(instructions, goal.core, for_backward=bool(roots))
    is_failing = goal.birth is None and not roots
    return Excerpt(goal, scope, instructions, goal.failing if is_failing else None, roots)


def narrower_ranges(goal: Goal) -> Iterator[tuple[Scope, range]]:
    """The calls of the failing module, then of the op alone."""
    if not goal.core:
        yield "op", range(0)
        return
    first, last = goal.core[0].call.index, goal.core[-1].call.index
    if goal.core[0].runs_backward:
        first = max(first - 1, 0)
    span = goal.core[0].call.span
    if span is not None and span.first < first and span.parent is not None:
        yield "module", range(span.first, last + 1)
    yield "op", range(first, last + 1)


def within(goal: Goal, scope: Scope, calls: range) -> Excerpt:
    return part(
        goal,
        scope,
        {instruction for instruction in goal.instructions if instruction.call.index in calls},
    )


def short_excerpts(goal: Goal) -> Iterator[Excerpt]:
    is_backward = any(instruction.runs_backward for instruction in goal.core)
    nearest = list(islice(ancestors(goal.instructions, goal.core), max(_CONTEXT)))
    for count in _CONTEXT_OF_BACKWARD if is_backward else _CONTEXT:
        yield part(goal, "op", set(nearest[:count]))
