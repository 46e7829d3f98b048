"""The tape as a flat list of instructions, and which of them a result depends on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from .._torch import trees
from .custom_functions import CHECKPOINT
from .scan import scan
from .tape import Call, FunctionSpan, Tape, Value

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
    # Set for the instruction that gives a custom Function's results their gradient.
    function: FunctionSpan | None = None
    backward: list["Instruction"] = field(default_factory=list)

    @property
    def results(self) -> list[Value]:
        return self.makes or self.changes

    @property
    def runs_backward(self) -> bool:
        return self.call.name in ("backward", "grad")


def flatten(tape: Tape) -> list[Instruction]:
    """A custom Function becomes its inner calls, then one that attaches its backward."""
    seen: set[Value] = set()
    finished = [span for span in tape.functions if span.name != CHECKPOINT and span.end is not None]
    whole = {span.call: span for span in tape.functions if span.call is not None}
    checkpoints = [span for span in tape.functions if span.name == CHECKPOINT and span.grad_enabled]
    instructions: list[Instruction] = []
    for call in tape.calls:
        with_gradients = any(_holds(span, call) for span in checkpoints)
        for part in whole[call].forward if call in whole else [call]:
            instructions.append(instruction_of(part, seen))
            instructions[-1].call = replace(
                instructions[-1].call,
                index=call.index,
                grad_enabled=part.grad_enabled or with_gradients,
            )
        # Inner Functions finish first.
        ended = (span for span in reversed(finished) if max(span.end or 0, 1) == call.index + 1)
        instructions += [_attaching(span, call, seen) for span in ended if span.grad_enabled]
    return instructions


def _holds(span: FunctionSpan, call: Call) -> bool:
    return span.first <= call.index and (span.end is None or call.index < span.end)


def instruction_of(call: Call, seen: set[Value]) -> Instruction:
    call = _with_data_set_apart(call)
    reads = call.inputs + [data.value for data in trees.flatten((call.args, call.kwargs), Data)]
    seen.update(reads)
    makes = list(dict.fromkeys(value for value in call.outputs if value not in seen))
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
        returned=True,
    )
    gradients = trees.flatten(span.output_gradients, Value)
    local = {*seen, *gradients}
    backward = [instruction_of(inner, local) for inner in span.backward or ()]
    returned = trees.flatten(span.input_gradients, Value)
    if span.input_gradients is not None:
        backward = needed(backward, [], returned)
    own = {*gradients, *(value for instruction in backward for value in instruction.makes)}
    used = [value for instruction in backward for value in instruction.reads] + returned
    reads = [*call.inputs, *call.outputs, *(value for value in used if value not in own)]
    return Instruction(call, reads, [], call.outputs, span, backward)


def _with_data_set_apart(call: Call) -> Call:
    def set_apart(argument: Any, longest_written: int | None) -> Any:
        if isinstance(argument, tuple) and call.name in ("index", "assign"):
            return tuple(set_apart(item, longest_written) for item in argument)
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
    args = tuple(set_apart(argument, longest) for argument in call.args)
    kwargs = {key: set_apart(argument, longest) for key, argument in call.kwargs.items()}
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
    instructions: list[Instruction],
    targets: Iterable[Instruction],
    results: Iterable[Value] = (),
    *,
    for_backward: bool = False,
) -> list[Instruction]:
    """The targets, and the instructions that they or the results depend on, in order."""
    chosen = set(targets)
    live = set(results)
    memory = {value.storage for value in live}
    while True:
        count = len(chosen)
        for instruction in reversed(instructions):
            if instruction in chosen or _feeds(instruction, live, memory):
                chosen.add(instruction)
                live.update(instruction.reads, instruction.makes)
                memory.update(value.storage for value in (*instruction.reads, *instruction.makes))
        # Backward reads saved tensors last, so even a write after their last use matters.
        is_backward = for_backward or any(instruction.runs_backward for instruction in chosen)
        if len(chosen) == count or not is_backward:
            return [instruction for instruction in instructions if instruction in chosen]


def _feeds(instruction: Instruction, live: set[Value], memory: set[int | None]) -> bool:
    return any(value in live for value in instruction.results) or any(
        value in live or (value.storage is not None and value.storage in memory)
        for value in instruction.changes
    )


def inputs_of(instructions: list[Instruction], results: Iterable[Value] = ()) -> list[Value]:
    """The values that these instructions read and do not make."""
    made = {value for instruction in instructions for value in instruction.makes}
    read = [*(value for instruction in instructions for value in instruction.reads), *results]
    return list(dict.fromkeys(value for value in read if value not in made))


def ancestors(instructions: list[Instruction], core: list[Instruction]) -> Iterator[Instruction]:
    """The instructions that led to `core`, nearest first."""
    position = {instruction: index for index, instruction in enumerate(instructions)}
    sources: dict[Value, list[Instruction]] = {}
    for instruction in instructions:
        for value in (*instruction.makes, *instruction.changes):
            sources.setdefault(value, []).append(instruction)
    found, seen = list(core), set(core)
    for instruction in found:
        for value in instruction.reads:
            for source in reversed(sources.get(value, ())):
                if source not in seen and position[source] < position[instruction]:
                    seen.add(source)
                    found.append(source)
                    yield source
