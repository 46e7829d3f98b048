"""Aims a replay at the place where a NaN or Inf was born."""

from .._containment import Unavailable
from .._playback.instructions import Instruction
from .._playback.origins import is_mask
from .._playback.tape import Call, Origin
from .goals import Birth, Goal, differentiable, floats, instruction_at
from .variables import outside_name


def aim_at_birth(goal: Goal, origin: Origin) -> None:
    tape = goal.tape
    # Overflow is the event; the NaN that a later op makes of it is a symptom.
    while origin.parent and not is_mask(origin.parent) and origin.parent.call is not origin.call:
        origin = origin.parent
    if tape.failing_call is not None and tape.reached == "error":
        goal.fail_at(instruction_at(goal, tape.failing_call))
    if origin.source == "outside":
        _aim_at_outsider(goal, origin)
    elif origin.call is None:
        raise Unavailable("the op that made the NaN or Inf is not among the step's calls")
    elif origin.backward_node is not None:
        _aim_at_backward(goal, origin, origin.call)
    else:
        instruction = instruction_at(goal, origin.call)
        label = f"{_place(instruction.call)} produced"
        goal.birth = Birth(label, origin.kind, floats(instruction.results), instruction)
        goal.core = [instruction]


def _aim_at_outsider(goal: Goal, origin: Origin) -> None:
    value = origin.value
    if value is None:
        raise Unavailable("the NaN or Inf came from a tensor that the step does not name")
    name = outside_name(value)
    what = f"the {value.role}" + ("" if name == value.role else f" {name}")
    reader = next(iter(goal.readers_of(value)), None)
    before = f"before {_place(reader.call)}, " if reader else ""
    goal.birth = Birth(f"{before}{what} already held", origin.kind, [value], is_given=True)
    goal.core = [reader] if reader else []


def _aim_at_backward(goal: Goal, origin: Origin, call: Call) -> None:
    functions = [
        instruction
        for instruction in goal.instructions
        if instruction.function is not None
        and f"{instruction.function.name}Backward" == origin.backward_node
        and instruction.call.index >= call.index
    ]
    instruction = functions[0] if functions else instruction_at(goal, call)
    if instruction.runs_backward and goal.tape.reached_value is not None:
        # Checkpointing made the node anew, so no forward call can be told.
        label = f"{origin.backward_node} produced"
        goal.birth = Birth(label, origin.kind, [goal.tape.reached_value], in_backward=True)
        goal.core = [instruction]
        return
    ends = [abs(end) for operand in origin.operands[:1] if operand for end in operand[:2] if end]
    goal.birth = Birth(
        f"the backward of {_place(instruction.call)} produced",
        origin.kind,
        differentiable(instruction.call.inputs),
        instruction,
        in_backward=True,
        magnitude=max(ends, default=1.0),
    )
    inner = [
        other
        for other in goal.instructions
        if instruction.function and _is_inside(other, instruction)
    ]
    goal.core, goal.roots = [*inner, instruction], differentiable(instruction.results)


def _is_inside(instruction: Instruction, attaching: Instruction) -> bool:
    assert attaching.function is not None
    return instruction is not attaching and (
        attaching.function.first <= instruction.call.index <= attaching.call.index
    )


def _place(call: Call) -> str:
    return f"{call.name} in {call.module_path}" if call.module_path else call.name
