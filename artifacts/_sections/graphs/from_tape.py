"""Builds a `torch.fx.GraphModule` from a tape: a node for each call, up to the one that failed."""

from __future__ import annotations

import keyword
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Node

from ..._playback.instructions import Instruction, flatten
from ..._playback.tape import Call, Tape, Value
from ..._playback.withheld import Screen, Withheld
from ..._replay.expressions import is_method, without_defaults
from ..._replay.variables import Variables, outside_name, result_name
from ..._torch import storages, trees
from ..._values.redaction.redactor import Redactor

# Keys of `Node.meta`: the tape's `Call` that a node makes, and the `Value` that it first gives.
CALL, VALUE = "taped_call", "taped_value"

_SPELLED_AS = {
    "__getitem__": operator.getitem,
    "__setitem__": operator.setitem,
    "__bool__": bool,
    "__int__": int,
    "__float__": float,
}
_LITERALS = (bool, int, float, complex, type(None), type(...))
_TORCH_LITERALS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_LONGEST_TEXT = 80
_PATH = re.compile(r"\w+(\.\w+)*", re.ASCII)


@dataclass
class TapedGraph:
    """`module(*inputs)` does what the playback did. Its tensors share memory with the tape's."""

    tape: Tape
    module: GraphModule
    inputs: list[Any]


def graph_from(tape: Tape, redactor: Redactor) -> TapedGraph:
    builder = _Builder(Screen(tape), redactor, has_state=True)
    for value in tape.values:
        if value.role == "input":
            builder.node_of(value)
    last = len(tape.calls) if tape.failing_call is None else tape.failing_call.index
    instructions = [step for step in flatten(tape) if step.call.index <= last]
    builder.add_all(instructions, ends_in_failure=tape.failing_call is not None)
    unused = [node for node in builder.graph.nodes if VALUE in node.meta and not node.users]
    module = builder.finish(tuple(node for node in unused if node.op != "placeholder"))
    inputs = [_contents(one) if isinstance(one, Value) else one.value for one in builder.given]
    return TapedGraph(tape, module, inputs)


class CustomBackward(nn.Module):
    """Gives the results of a custom Function's forward the backward that the tape has for them."""

    def __init__(self, backward: GraphModule | None) -> None:
        super().__init__()
        self.backward = backward

    def forward(self, inputs: Any, results: Any, saved: Any) -> Any:
        backward = self.backward

        class Attach(torch.autograd.Function):
            @staticmethod
            def forward(_context: Any, *_inputs: Any) -> Any:
                return tuple(result.detach() for result in results)

            @staticmethod
            def backward(_context: Any, *gradients: Any) -> Any:
                if backward is None:
                    raise RuntimeError("this Function's backward did not run in the playback")
                return backward(*gradients, *saved)

        return Attach.apply(*inputs)


class _Builder:
    """Without `has_state`, even weights are arguments."""

    def __init__(self, screen: Screen, redactor: Redactor, *, has_state: bool) -> None:
        self.graph = Graph()
        # What each placeholder stands for.
        self.given: list[Value | Withheld] = []
        self._screen = screen
        self._redactor = redactor
        self._variables = Variables(redactor)
        self._has_state = has_state
        self._state: dict[str, Any] = {}
        self._owners: set[str] = set()
        self._nodes: dict[Value, Node] = {}
        self._last_placeholder: Node | None = None
        self._modes = self._outer_modes = (has_state, dict[str, torch.dtype]())

    def add_all(self, instructions: list[Instruction], *, ends_in_failure: bool) -> None:
        raised = [step for step in instructions if not step.call.returned]
        failing = raised[-1] if raised and ends_in_failure else None
        for instruction in instructions:
            # The step caught what the other calls raised.
            if instruction.call.returned or instruction is failing:
                self._add(instruction)
            if instruction is failing:
                break

    def finish(self, results: Any) -> GraphModule:
        self._switch_modes(*self._outer_modes)
        self.graph.output(results)
        return GraphModule(self._state, self.graph)

    def node_of(self, value: Value) -> Node:
        if value not in self._nodes:
            name = outside_name(value)
            if self._is_state(value, name):
                tensor = _contents(value)
                is_weight = value.role == "parameter"
                self._hold(name, nn.Parameter(tensor, value.requires_grad) if is_weight else tensor)
                node = self._node("get_attr", name, name)
            else:
                node = self._placeholder(value, name)
            node.meta[VALUE], self._nodes[value] = value, node
        return self._nodes[value]

    def _is_state(self, value: Value, path: str) -> bool:
        """Whether it is a model's, and a GraphModule can hold it under the same path."""
        if not (self._has_state and value.role in ("parameter", "buffer", "attribute")):
            return False
        return type(value.tensor) is Tensor and self._is_free(path)

    def _is_free(self, path: str) -> bool:
        parts = path.split(".")
        if not _PATH.fullmatch(path) or any(map(keyword.iskeyword, parts)):
            return False
        is_reserved = hasattr(GraphModule, parts[0]) or parts[0] in ("meta", "_graph", "_code")
        is_taken = path in self._owners or any(found in self._state for found in _prefixes(path))
        return not (is_reserved or is_taken or any(hasattr(nn.Module, part) for part in parts))

    def _hold(self, path: str, part: Tensor | nn.Module) -> None:
        self._state[path] = part
        self._owners.update(_prefixes(path))

    def _placeholder(self, source: Value | Withheld, hint: str) -> Node:
        last, graph = self._last_placeholder, self.graph
        with graph.inserting_before(None) if last is None else graph.inserting_after(last):
            node = self._last_placeholder = self._node("placeholder", "", hint)
        node.target = node.name
        self.given.append(source)
        return node

    def _node(
        self, op: str, target: Any, hint: str, args: Iterable[Any] = (), kwargs: Any = None
    ) -> Node:
        return self.graph.create_node(op, target, tuple(args), kwargs, self._variables.fresh(hint))

    def _add(self, instruction: Instruction) -> None:
        call = instruction.call
        self._switch_modes(call.grad_enabled and not call.inference_mode, dict(call.autocast))
        if instruction.function is not None:
            node = self._attach_backward(instruction)
            node.meta[CALL] = call
            self._bind(node, instruction.changes, instruction, instruction.changes)
            return
        args, kwargs = self._screen.arguments(call)
        if call.generator_state is not None:
            args, kwargs = trees.replace((args, kwargs), torch.Generator, _as_before(call))
        arguments = [self._argument(argument) for argument in args]
        keywords = {k: self._argument(v) for k, v in without_defaults(call.func, kwargs).items()}
        op, target = "call_function", call.func
        if is_method(target) and args and isinstance(args[0], Value):
            name = target.__name__
            if name in ("__get__", "__set__"):
                target = getattr if name == "__get__" else setattr
                arguments.insert(1, call.name)
            else:
                op, target = (
                    (op, _SPELLED_AS[name]) if name in _SPELLED_AS else ("call_method", name)
                )
        is_single = isinstance(call.result, Value)
        hint = result_name(instruction, call.result) if is_single else call.name
        node = self._node(op, target, hint, arguments, keywords)
        node.meta[CALL] = call
        self._bind(node, call.result, instruction, instruction.makes)

    def _bind(self, node: Node, result: Any, instruction: Instruction, new: list[Value]) -> None:
        if isinstance(result, Value):
            self._nodes[result] = node
            if result in new:
                node.meta[VALUE] = result
        elif isinstance(result, (tuple, list)):
            for position, item in enumerate(result):
                if any(value in new for value in trees.flatten(item, Value)):
                    hint = f"{instruction.call.name}_part"
                    part = self._node("call_function", operator.getitem, hint, (node, position))
                    self._bind(part, item, instruction, new)

    def _attach_backward(self, instruction: Instruction) -> Node:
        span = instruction.function
        assert span is not None
        inner, backward = _Builder(self._screen, self._redactor, has_state=False), None
        gradients = trees.flatten(span.output_gradients, Value)
        if span.backward is not None:
            for gradient in gradients:
                inner._nodes[gradient] = inner._placeholder(gradient, "grad")
                inner._nodes[gradient].meta[VALUE] = gradient
            inner.add_all(instruction.backward, ends_in_failure=span.input_gradients is None)
            backward = inner.finish(inner._argument(span.input_gradients))
        arguments = (
            [value if isinstance(value, Value) else None for value in span.args],
            instruction.changes,
            inner.given[len(gradients) :],
        )
        path = self._variables.fresh(f"{span.name}_backward")
        self._hold(path, CustomBackward(backward))
        return self._node("call_module", path, span.name, self._argument(arguments))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Value):
            return self.node_of(value)
        if isinstance(value, (tuple, list)):
            return (list if isinstance(value, list) else tuple)(map(self._argument, value))
        if isinstance(value, slice):
            return slice(*map(self._argument, (value.start, value.stop, value.step)))
        is_text = type(value) is str and len(value) <= _LONGEST_TEXT
        if is_text or type(value) in _LITERALS or type(value) in _TORCH_LITERALS:
            return value
        withheld = value if isinstance(value, Withheld) else Withheld(value)
        return self._placeholder(withheld, f"given_{type(withheld.value).__name__.lower()}")

    def _switch_modes(self, with_gradients: bool, autocast: dict[str, torch.dtype]) -> None:
        had_gradients, before = self._modes
        self._modes = (with_gradients, autocast)
        switches: list[tuple[Any, ...]] = []
        if with_gradients != had_gradients:
            switches.append((torch.set_grad_enabled, with_gradients))
        for device in sorted({*before, *autocast}):
            if device in autocast and autocast[device] != before.get(device):
                switches.append((torch.set_autocast_dtype, device, autocast[device]))
            if (device in autocast) != (device in before):
                switches.append((torch.set_autocast_enabled, device, device in autocast))
        if before and not autocast:
            switches.append((torch.clear_autocast_cache,))
        for switch, *arguments in switches:
            self._node("call_function", switch, switch.__name__, arguments)


def _prefixes(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _as_before(call: Call) -> Any:
    state = torch.frombuffer(bytearray(call.generator_state or b""), dtype=torch.uint8)
    return lambda generator: torch.Generator(generator.device).set_state(state)


def _contents(value: Value) -> Any:
    """An outside value as the step met it. None for a lazy parameter."""
    if value.tensor is None:
        return None
    tensor = value.tensor.data
    if value.stride is not None and tensor.is_contiguous():
        tensor = storages.with_gaps(tensor, value.stride)
    if value.requires_grad:
        tensor.requires_grad_()
    # Only a leaf refuses writes in place.
    return tensor if value.graph is None else tensor.clone()
