"""The tape as a flat list of steps, and which of them a result depends on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from .._playback.custom_functions import CHECKPOINT
from .._playback.scan import scan
from .._playback.tape import Call, FunctionSpan, Tape, Value
from .._torch import trees

_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new", "scalar_tensor"})
_WRITERS = frozenset({"assign", "iand", "ior", "ixor", "ilshift", "irshift"})
_LONGEST_WRITTEN_INDEX = 8


@dataclass(eq=False)
class Data:
    """A list or array among a call's arguments. It may be a batch, so it is stored like one."""

    value: Value
    conversion: str


@dataclass(eq=False)
class Instruction:
    call: Call
    reads: list[Value]
    makes: list[Value]
    changes: list[Value]
    # Set for the step that gives a custom Function's results their gradient.
    function: FunctionSpan | None = None
    backward: list["Instruction"] = field(default_factory=list)

    @property
    def results(self) -> list[Value]:
        return self.makes or self.changes

    @property
    def runs_backward(self) -> bool:
        return self.call.name in ("backward", "grad")


def flatten(tape: Tape) -> list[Instruction]:
    """A custom Function becomes its inner calls, then a step that attaches its backward."""
    seen: set[Value] = set()
    finished = [each for each in tape.functions if each.name != CHECKPOINT and each.end is not None]
    whole = {each.call: each for each in tape.functions if each.call is not None}
    checkpoints = [each for each in tape.functions if each.name == CHECKPOINT and each.grad_enabled]
    steps: list[Instruction] = []
    for call in tape.calls:
        with_gradients = any(_holds(each, call) for each in checkpoints)
        for part in whole[call].forward if call in whole else [call]:
            steps.append(step_of(part, seen))
            steps[-1].call = replace(
                steps[-1].call,
                index=call.index,
                grad_enabled=part.grad_enabled or with_gradients,
            )
        # Inner Functions finish first.
        ended = (each for each in reversed(finished) if max(each.end or 0, 1) == call.index + 1)
        steps += [_attaching(each, call, seen) for each in ended if each.grad_enabled]
    return steps


def _holds(span: FunctionSpan, call: Call) -> bool:
    return span.first <= call.index and (span.end is None or call.index < span.end)


def step_of(call: Call, seen: set[Value]) -> Instruction:
    call = _with_data_set_apart(call)
    reads = call.inputs + [each.value for each in trees.flatten((call.args, call.kwargs), Data)]
    seen.update(reads)
    makes = list(dict.fromkeys(each for each in call.outputs if each not in seen))
    seen.update(makes)
    # The version counter misses changes to flags, and writes to inference tensors.
    sets = getattr(call.func, "__name__", None) == "__set__"
    in_place = sets or call.name in _WRITERS or call.name.endswith("_")
    return Instruction(call, reads, makes, call.writes or (reads[:1] if in_place else []))


def _attaching(span: FunctionSpan, near: Call, seen: set[Value]) -> Instruction:
    call = replace(
        near,
        func=None,
        name=span.name,
        args=span.args,
        kwargs={},
        result=span.result,
        grad_enabled=True,
        draw=None,
    )
    gradients = trees.flatten(span.output_gradients, Value)
    local = {*seen, *gradients}
    backward = [step_of(each, local) for each in span.backward or ()]
    returned = trees.flatten(span.input_gradients, Value)
    if span.input_gradients is not None:
        backward = needed(backward, [], returned)
    own = {*gradients, *(value for step in backward for value in step.makes)}
    used = [value for step in backward for value in step.reads] + returned
    reads = [*call.inputs, *call.outputs, *(each for each in used if each not in own)]
    return Instruction(call, reads, [], call.outputs, span, backward)


def _with_data_set_apart(call: Call) -> Call:
    def set_apart(argument: Any, longest_written: int | None) -> Any:
        if isinstance(argument, tuple) and call.name in ("index", "assign"):
            return tuple(set_apart(each, longest_written) for each in argument)
        is_list = longest_written is not None and isinstance(argument, (list, tuple))
        if isinstance(argument, np.ndarray):
            return _data(argument, ".numpy()") or argument
        if is_list and not trees.flatten(argument, Value):
            found = _data(argument, ".tolist()")
            if found is not None and found.value.tensor is not None:
                return found if found.value.tensor.numel() > (longest_written or 0) else argument
        return argument

    longest = None
    if call.name in _CONSTRUCTORS:
        longest = 0
    elif call.name in ("index", "assign"):
        longest = _LONGEST_WRITTEN_INDEX
    args = tuple(set_apart(each, longest) for each in call.args)
    kwargs = {key: set_apart(each, longest) for key, each in call.kwargs.items()}
    return replace(call, args=args, kwargs=kwargs)


def _data(numbers: Any, conversion: str) -> Data | None:
    try:
        tensor = torch.from_numpy(np.array(numbers, order="C"))
    except (TypeError, ValueError):  # Ragged, or not numbers.
        return None
    value = Value(-1, list(tensor.shape), tensor.dtype, tensor.device, False, None, scan(tensor))
    value.role, value.variable, value.tensor = "constant", "data", tensor
    return Data(value, conversion)


def needed(
    steps: list[Instruction],
    targets: Iterable[Instruction],
    results: Iterable[Value] = (),
    *,
    for_backward: bool = False,
) -> list[Instruction]:
    """The targets, and the steps that they or the results depend on, in order."""
    chosen = set(targets)
    live = set(results)
    memory = {each.storage for each in live}
    while True:
        count = len(chosen)
        for step in reversed(steps):
            if step in chosen or _feeds(step, live, memory):
                chosen.add(step)
                live.update(step.reads, step.makes)
                memory.update(each.storage for each in (*step.reads, *step.makes))
        # Backward reads saved tensors last, so even a write after their last use matters.
        is_backward = for_backward or any(step.runs_backward for step in chosen)
        if len(chosen) == count or not is_backward:
            return [step for step in steps if step in chosen]


def _feeds(step: Instruction, live: set[Value], memory: set[int | None]) -> bool:
    return any(each in live for each in step.results) or any(
        each in live or (each.storage is not None and each.storage in memory)
        for each in step.changes
    )


def inputs_of(steps: list[Instruction], results: Iterable[Value] = ()) -> list[Value]:
    """The values that these steps read and do not make."""
    made = {value for step in steps for value in step.makes}
    read = [*(value for step in steps for value in step.reads), *results]
    return list(dict.fromkeys(each for each in read if each not in made))


def ancestors(steps: list[Instruction], core: list[Instruction]) -> Iterator[Instruction]:
    """The steps that led to `core`, nearest first."""
    position = {step: index for index, step in enumerate(steps)}
    sources: dict[Value, list[Instruction]] = {}
    for step in steps:
        for value in (*step.makes, *step.changes):
            sources.setdefault(value, []).append(step)
    found, seen = list(core), set(core)
    for step in found:
        for value in step.reads:
            for source in reversed(sources.get(value, ())):
                if source not in seen and position[source] < position[step]:
                    seen.add(source)
                    found.append(source)
                    yield source
