"""Decides what a replay has to show: an error, or the birth of a NaN or Inf."""

import dis
import re
from dataclasses import dataclass, field

import torch

from .._capture.rerun import outcome
from .._capture.scene import Scene
from .._containment import Unavailable, describe
from .._tracing.modules import held_values, join
from .._tracing.origins import is_mask
from .._tracing.playback import Playback
from .._tracing.rerun import Rerun
from .._tracing.sites import is_user_file
from .._tracing.tape import Call, Origin, Tape, Value
from .._tracing.tracebacks import entries, error_chain
from . import early_updates, graph_breaks, stock_modules
from .early_updates import EarlyUpdate
from .outcomes import is_from_dynamo, message_of
from .steps import Step, flatten, step_of
from .variables import outside_name

COMPILE, SCRIPT = "compile", "script"
_ABOUT_VALUES = re.compile(
    r"(?i)\b(nans?|inf|infinity|infinite|diverg\w+)\b|finite|between 0 and 1|probabilit|constraint"
)
_ANOMALY = re.compile(r"returned nan values in its \d+th output")
_PYTHON_ERROR = "the error came from Python code, not from a call to torch"


@dataclass
class Birth:
    """Where to look for a NaN or Inf, and what to say on finding it."""

    label: str
    kind: str
    values: list[Value]
    # The step that computes the values. None if they came from outside.
    step: Step | None = None
    # If so, it is their gradients that turn bad, in the backward of `step`.
    in_backward: bool = False
    magnitude: float = 1.0


@dataclass
class Goal:
    tape: Tape
    steps: list[Step]
    # What even the shortest script needs.
    core: list[Step] = field(default_factory=list)
    failing: Step | None = None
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


def choose_tape(scene: Scene, seconds: float) -> tuple[Tape, Playback]:
    rerun, error = scene.rerun or Rerun(), scene.exception
    last, birth = rerun.last, rerun.birth
    has_birth = birth is not None and birth.origin is not None
    tape = birth if last is None or (has_birth and _may_follow_from_values(error)) else last
    if tape is None:
        raise Unavailable("no call to a model was recorded or found in the traceback")
    playback = rerun.playbacks[tape]
    if tape.error is not None and _ANOMALY.search(message_of(tape.error)):
        tape = run_again(playback, seconds)
    elif tape.error is None and (before := early_updates.step_before(playback, scene)):
        earlier = run_again(before, seconds)
        if early_updates.find(earlier, scene) is not None:
            return earlier, before
    return tape, playback


def run_again(playback: Playback, seconds: float, keep: range = range(0)) -> Tape:
    # Anomaly mode would stop the backward before the tape can follow its NaN.
    with torch.autograd.set_detect_anomaly(False):
        return playback.run(seconds, keep)


def goal_of(tape: Tape, scene: Scene) -> Goal:
    """Raises Unavailable if the tape does not show the user's failure."""
    if tape.out_of_time:
        raise Unavailable("the step did not run again within the time budget")
    goal, error = Goal(tape, flatten(tape), notes=list(tape.notes)), scene.exception
    ending = outcome(tape, error)
    if tape.origin is not None and _may_follow_from_values(error):
        _aim_at_birth(goal, tape.origin)
    elif error is None:
        raise Unavailable("the NaN or Inf did not appear when the step ran again")
    elif ending in ("same-error", "underlying-error"):
        goal.wrapper = _wrapper_of(error)
        _aim_at_error(goal)
    elif ending == "other-error":
        assert tape.error is not None
        raise Unavailable(f"the step failed in another way when run again ({describe(tape.error)})")
    elif (update := early_updates.find(tape, scene)) is not None:
        _aim_at_early_update(goal, update)
    elif not (_aim_at_graph_break(goal, error) or _aim_at_spent_graph(goal, error)):
        raise Unavailable("the step runs without an error, so the failure lies outside it")
    return goal


def _may_follow_from_values(error: BaseException | None) -> bool:
    """A script's own check or exit may be about a NaN. A library's error would say so."""
    if error is None or isinstance(error, (SystemExit, KeyboardInterrupt, FloatingPointError)):
        return True
    if is_from_dynamo(error):  # It fails before any value exists.
        return False
    if any(_ABOUT_VALUES.search(message_of(each)) for each in error_chain(error)):
        return True
    if error.__traceback__ is None:
        return True
    innermost = entries(error)[-1]
    code = innermost.tb_frame.f_code
    is_raise = dis.opname[code.co_code[innermost.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and is_user_file(code.co_filename)


def _step_at(goal: Goal, call: Call) -> Step:
    """A Function that is one call on the tape has several steps; this is the last."""
    steps = [step for step in goal.steps if step.call.index == call.index]
    if not steps:
        raise Unavailable(f"{call.name} makes no torch call that could be written down")
    is_whole = any(span.call is call for span in goal.tape.functions)
    return steps[-1] if is_whole else steps[0]


def _aim_at_error(goal: Goal) -> None:
    tape = goal.tape
    call = tape.failing_call
    if call is None and goal.wrapper == SCRIPT and tape.calls and tape.calls[-1].result is None:
        # The interpreter swaps an op's error for one of its own.
        call = tape.calls[-1]
    if call is None:
        failing = _failing_module(goal)
    else:
        failing = _step_at(goal, call)
        del goal.steps[goal.steps.index(failing) + 1 :]
    if failing.call.name.startswith(("_assert", "_check")) and not failing.reads:
        # All that the tape has of such a check is its verdict and its message.
        raise Unavailable(_PYTHON_ERROR)
    goal.failing, goal.core = failing, [failing]
    if tape.stale is not None:
        saver, value, writer = tape.stale
        ends = {_step_at(goal, saver), _step_at(goal, writer)}
        goal.core = [
            step
            for step in goal.steps
            if step in ends or any(each.storage == value.storage for each in step.results)
        ]
        goal.roots = _differentiable(_step_at(goal, saver).results)


def _failing_module(goal: Goal) -> Step:
    span = goal.tape.failing_span
    stock = None if span is None else stock_modules.describe(span.module)
    if span is None or stock is None:
        raise Unavailable(_PYTHON_ERROR)
    goal.steps = [step for step in goal.steps if step.call.index < span.first]
    near = goal.tape.calls[span.first - 1] if span.first else None
    call = Call(
        span.first,
        stock,
        stock.name,
        span.args,
        span.kwargs,
        span,
        goal.tape.error_site,
        None,
        near is None or near.grad_enabled,
        near.autocast if near else (),
    )
    goal.steps.append(step_of(call, set()))
    return goal.steps[-1]


def _wrapper_of(error: BaseException) -> str | None:
    if is_from_dynamo(error):
        return COMPILE
    return SCRIPT if "in the TorchScript interpreter" in message_of(error) else None


def _aim_at_graph_break(goal: Goal, error: BaseException) -> bool:
    found = graph_breaks.find(goal.steps, error)
    if found is None:
        return False
    del goal.steps[goal.steps.index(found.step) + 1 :]
    goal.failing, goal.core, goal.wrapper, goal.use = found.step, [found.step], COMPILE, found.use
    return True


def _aim_at_early_update(goal: Goal, update: EarlyUpdate) -> None:
    readers = [
        step for step in goal.steps if update.weight in step.reads and step.call.grad_enabled
    ]
    if not readers:
        raise Unavailable("the forward that saved the overwritten weight was not recorded")
    goal.core, goal.roots, goal.update = readers[-1:], _differentiable(readers[-1].results), update
    goal.notes.append("the weights are from after the update, and a plain write stands in for it")


def _aim_at_spent_graph(goal: Goal, error: BaseException) -> bool:
    """A saved tensor has no graph, so the script gives it one and frees that."""
    if "backward through the graph a second time" not in message_of(error):
        return False
    carried = {
        join(span.path or "", name)
        for span in goal.tape.spans
        for name, held in held_values(span.module)
        if isinstance(held, torch.Tensor) and held.grad_fn is not None
    }
    goal.spent = [
        value
        for value in goal.tape.values
        if value.graph is not None or (value.role == "attribute" and value.name in carried)
    ]
    if not goal.spent or not goal.steps or not goal.steps[-1].runs_backward:
        return False
    goal.failing = goal.steps[-1]
    reader = next((step for step in goal.steps if {*step.reads} & {*goal.spent}), goal.failing)
    goal.core, goal.roots = [reader], reader.results[:1]
    goal.notes.append("a graph from an earlier backward cannot be saved, so a freed one stands in")
    return True


def _aim_at_birth(goal: Goal, origin: Origin) -> None:
    tape = goal.tape
    # Overflow is the event; the NaN that a later op makes of it is a symptom.
    while origin.parent and not is_mask(origin.parent) and origin.parent.call is not origin.call:
        origin = origin.parent
    if tape.failing_call is not None and tape.reached == "error":
        goal.failing = _step_at(goal, tape.failing_call)
        del goal.steps[goal.steps.index(goal.failing) + 1 :]
    if origin.source == "outside":
        _aim_at_outsider(goal, origin)
    elif origin.call is None:
        raise Unavailable("the op that made the NaN or Inf is not among the step's calls")
    elif origin.backward_node is not None:
        _aim_at_backward(goal, origin, origin.call)
    else:
        step = _step_at(goal, origin.call)
        label = f"{_place(step.call)} produced"
        goal.birth, goal.core = Birth(label, origin.kind, _floats(step.results), step), [step]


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
    step = functions[0] if functions else _step_at(goal, call)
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
        _differentiable(step.call.inputs),
        step,
        in_backward=True,
        magnitude=max(ends, default=1.0),
    )
    inner = [each for each in goal.steps if step.function and _is_inside(each, step)]
    goal.core, goal.roots = [*inner, step], _differentiable(step.results)


def _is_inside(step: Step, attaching: Step) -> bool:
    assert attaching.function is not None
    return step is not attaching and (
        attaching.function.first <= step.call.index <= attaching.call.index
    )


def _place(call: Call) -> str:
    return f"{call.name} in {call.module_path}" if call.module_path else call.name


def _floats(values: list[Value]) -> list[Value]:
    return list(dict.fromkeys(each for each in values if each.dtype.is_floating_point))


def _differentiable(values: list[Value]) -> list[Value]:
    """A value can come to need a gradient after it was made, so the flag is only a preference."""
    return _floats([each for each in values if each.requires_grad]) or _floats(values)[:1]
