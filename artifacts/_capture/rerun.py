"""Runs the failed step again, op by op, and keeps the facts that diagnosis needs."""

import inspect
import re
import sys
from typing import Any

from .._containment import Unavailable
from .._tracing.internals import DYNAMO_FRAMES
from .._tracing.modules import module_names
from .._tracing.passes import Pass
from .._tracing.rerun import pass_of_call, run_again
from .._tracing.tape import Tape
from .._tracing.tracebacks import error_chain, ran_out_of_memory
from .._values import peek
from .live_frames import Position, module_calls, raised_through, variables
from .scene import Captured, Scene
from .surroundings import positions_around
from .tape_facts import TapeFacts
from .variable_names import tensor_names

# These wrap or postpone the error that the same step raises when run eagerly on the CPU.
_INDIRECT = re.compile(
    r"device-side assert|in the TorchScript interpreter|torch\._(dynamo|inductor)"
)


def capture(scene: Scene) -> Captured:
    if not scene.options.may_run_user_code:
        raise Unavailable("graphs and replay are turned off, so none of the user's code runs again")
    if ran_out_of_memory(scene.exception):
        raise Unavailable("the memory that ran out is still in use")
    observer = scene.observer
    scene.rerun = rerun = run_again(
        scene.exception,
        observer,
        _pass_from_traceback(scene.exception) or _pass_from_examples(scene),
        module_names(scene.models),
        tensor_names(positions_around(scene.exception)),
        scene.options.time_budget,
    )
    return Captured({"last": _facts(rerun.last, scene), "birth": _facts(rerun.birth, scene)})


def _facts(tape: Tape | None, scene: Scene) -> dict[str, Any] | None:
    if tape is None:
        return None
    return {"outcome": outcome(tape, scene.exception), **TapeFacts(tape, scene).to_dict()}


def outcome(tape: Tape, original: BaseException | None) -> str:
    """How the re-run's end compares with the user's error."""
    if tape.out_of_time:
        return "out-of-time"
    if tape.error is None:
        return "no-error"
    errors = list(error_chain(original))
    if any(_signature(each) == _signature(tape.error) for each in errors):
        return "same-error"
    if any(_INDIRECT.search(f"{type(each).__module__} {each.args[:1]}") for each in errors):
        return "underlying-error"
    return "other-error"


def _signature(error: BaseException) -> tuple[type, str]:
    text = next((each for each in error.args if type(each) is str), "")
    return type(error), re.sub(r"-?\d+", "N", text.partition("\n")[0][:200])


def _pass_from_traceback(error: BaseException | None) -> Pass | None:
    for linked in error_chain(error):
        positions = raised_through(linked)
        for index, position in enumerate(positions):
            call = _call_at(position, peek.class_module(type(linked)).startswith("torch._dynamo"))
            if call is not None:
                user = [each for each in positions[:index] if each.is_user]
                return pass_of_call(*call, user[-1].site if user else None, linked)
    return None


def _call_at(
    position: Position, from_dynamo: bool
) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    for call in module_calls([position]):
        if call.inputs is not None:
            return call.module, call.inputs.args, call.inputs.kwargs
    found = variables(position.frame)
    is_compiled_entry = position.frame.f_globals.get("__name__") == DYNAMO_FRAMES
    if is_compiled_entry and from_dynamo and {"fn", "args", "kwargs"} <= found.keys():
        # The recorder stays out of compiled code, so a compiled function is in no recorded pass.
        return found["fn"], found["args"], found["kwargs"]
    functional = sys.modules.get("torch.nn.functional")
    function = getattr(functional, position.function, None)
    if getattr(function, "__code__", None) is not position.frame.f_code or function is None:
        return None
    parameters = inspect.signature(function).parameters
    if not all(name in found for name in parameters):
        return None
    given = [name for name, each in parameters.items() if found[name] is not each.default]
    required = [name for name in given if parameters[name].default is inspect.Parameter.empty]
    optional = {name: found[name] for name in given if name not in required}
    return function, tuple(found[name] for name in required), optional


def _pass_from_examples(scene: Scene) -> Pass | None:
    for name, model in scene.models.items():
        if inputs := scene.example_inputs.get(name):
            return pass_of_call(model, inputs.args, inputs.kwargs)
    return None
