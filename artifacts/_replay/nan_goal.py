"""Aims a replay at the place where a NaN or Inf was born."""

from .._containment import Unavailable
from .._playback.origins import is_mask
from .._playback.tape import Call, Origin
from .goals import Birth, Goal, differentiable, floats, step_at
from .instructions import Instruction
from .variables import outside_name


def aim_at_birth(goal: Goal, origin: Origin) -> None:
    tape = goal.tape
    # Overflow is the event; the NaN that a later op makes of it is a symptom.
    while origin.parent and not is_mask(origin.parent) and origin.parent.call is not origin.call:
        origin = origin.parent
    if tape.failing_call is not None and tape.reached == "error":
        goal.failing = step_at(goal, tape.failing_call)
        del goal.steps[goal.steps.index(goal.failing) + 1 :]
    if origin.source == "outside":
        _aim_at_outsider(goal, origin)
    elif origin.call is None:
        raise Unavailable("the op that made the NaN or Inf is not among the step's calls")
    elif origin.backward_node is not None:
        _aim_at_backward(goal, origin, origin.call)
    else:
        step = step_at(goal, origin.call)
        label = f"{_place(step.call)} produced"
        goal.birth, goal.core = Birth(label, origin.kind, floats(step.results), step), [step]


def _aim_at_outsider(goal: Goal, origin: Origin) -> None:
    value = origin.value
    if value is None:
        raise Unavailable("the NaN or Inf came from a tensor that the step does not name")
    name = outside_name(value)
    what = f"the {value.role}" + ("" if name == value.role else f" {name}")
    reader = next((step for step in goal.steps if value in step.reads), None)
    before = f"before {_place(reader.call)}, " if reader else ""
    goal.birth = Birth(f"{before}{what} already held", origin.kind, [value])
    goal.core = [reader] if reader else []


def _aim_at_backward(goal: Goal, origin: Origin, call: Call) -> None:
    functions = [
        step
        for step in goal.steps
        if step.function is not None
        and f"{step.function.name}Backward" == origin.backward_node
        and step.call.index >= call.index
    ]
    step = functions[0] if functions else step_at(goal, call)
    if step.runs_backward and goal.tape.reached_value is not None:
        # Checkpointing made the node anew, so no forward call can be told.
        label = f"{origin.backward_node} produced"
        goal.birth = Birth(label, origin.kind, [goal.tape.reached_value], in_backward=True)
        goal.core = [step]
        return
    ends = [abs(end) for each in origin.operands[:1] if each for end in each[:2] if end]
    goal.birth = Birth(
        f"the backward of {_place(step.call)} produced",
        origin.kind,
        differentiable(step.call.inputs),
        step,
        in_backward=True,
        magnitude=max(ends, default=1.0),
    )
    inner = [each for each in goal.steps if step.function and _is_inside(each, step)]
    goal.core, goal.roots = [*inner, step], differentiable(step.results)


def _is_inside(step: Instruction, attaching: Instruction) -> bool:
    assert attaching.function is not None
    return step is not attaching and (
        attaching.function.first <= step.call.index <= attaching.call.index
    )


def _place(call: Call) -> str:
    return f"{call.name} in {call.module_path}" if call.module_path else call.name
