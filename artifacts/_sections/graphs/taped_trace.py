"""Has `torch.jit.trace` follow a graph that was built from a tape, as far as that graph runs."""

from __future__ import annotations

import re
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.fx import Interpreter, Node
from torch.fx.node import map_arg

from ..._containment import Unavailable, describe
from ..._playback import sandbox
from ..._playback.tape import Tape
from ..._scene.scene import Scene
from ..._torch import compile_internals, internals
from ..._torch.operations import path_of
from ..._values.text import one_line
from .from_tape import CALL, VALUE, TapedGraph
from .graph_formats import without_values
from .remarks import Remarks

# The tracer's own note of a line would name this file.
_SCOPE_AND_LINE = re.compile(r"(?:, scope: node(\d+))?(?: # .*:\d+:\d+)?$")
# These are the trace's own, and may not have been the run's.
_LAYOUT = re.compile(r"(strides=\[[^]]*\], )?requires_grad=\d, ")
# The tracer cannot follow these. The gradients that they gave are inputs of the trace.
_AUTOGRAD = ("backward", "grad")


def runs_only_torch(graph: TapedGraph) -> bool:
    """False with a custom op, a tensor subclass or a callback, which are the user's code."""
    for node in graph.module.graph.nodes:
        call = node.meta.get(CALL)
        if call and node.op == "call_function" and node.target is call.func:
            is_aten = getattr(call.func, "namespace", None) == "aten"
            if not (is_aten or path_of(call.func) or call.name in _AUTOGRAD):
                return False
    is_foreign = (isinstance(x, Tensor) and type(x) is not Tensor for x in graph.inputs)
    return not any(is_foreign) and not any(map(callable, graph.inputs))


def trace_text(graph: TapedGraph, failed: Tape, scene: Scene) -> str:
    """Inside `sandbox.borrowed` and `protect_weights`."""
    nodes = list(graph.module.graph.nodes)
    raising = (node for node in nodes if CALL in node.meta and not node.meta[CALL].returned)
    run, cut = _Run(graph, next(raising, nodes[-1])), []
    try:
        text = run.trace()
    except Unavailable:
        raise
    except Exception as error:
        if run.node is None:
            raise
        cut = ["", f"# The trace ends before {run.node.name}: {one_line(describe(error))}"]
        run = _Run(graph, run.node)
        text = run.trace()

    remarks = Remarks(nodes, graph.tape, failed, scene)
    rows = [_split(line, nodes) for line in _LAYOUT.sub("", text).rstrip().splitlines()]
    last_rows = {node: position for position, (_, node) in enumerate(rows)}
    lines, shown = [], set()
    for position, (line, node) in enumerate(rows):
        if node is None:
            line = without_values(line)
            if found := re.match(r"(?:graph\(| +)%(\w+) : [^=]*$", line):
                holder = run.inputs.get(found[1])
                line += remarks.after(holder) if holder else ""
                shown.add(holder)
        else:
            lines += [f"  {comment}".rstrip() for comment in remarks.before(node)]
            is_withheld = any(_is_withheld(source) for source in node.all_input_nodes)
            line = without_values(line, scalars=is_withheld, numbers=is_withheld)
            line += remarks.after(node) if position == last_rows[node] else ""
            shown.add(node)
        lines.append(line)
    lines += cut
    if (culprit := remarks.culprit) is not None and culprit not in shown:
        lines += [*(remarks.before(culprit) or [""]), f"# {run.spelled(culprit)}"]
        lines[-1] += remarks.after(culprit)
    return "\n".join(lines + remarks.ending()) + "\n"


def _split(line: str, nodes: list[Node]) -> tuple[str, Node | None]:
    found = _SCOPE_AND_LINE.search(line)
    assert found is not None
    return line[: found.start()], None if found[1] is None else nodes[int(found[1])]


def _is_withheld(node: Node) -> bool:
    return node.op == "placeholder" and VALUE not in node.meta


class _Name(str):
    __repr__ = str.__str__


class _Run:
    """One trace of the nodes before `end`. Weights are inputs, so that no value is baked in."""

    def __init__(self, graph: TapedGraph, end: Node) -> None:
        self._interpreter = Interpreter(graph.module, garbage_collect_values=False)
        nodes = list(graph.module.graph.nodes)
        self._positions = {node: position for position, node in enumerate(nodes)}
        given = [node for node in nodes if node.op == "placeholder"]
        self._outside = dict(zip(given, graph.inputs, strict=True))
        self._steps: list[Node] = []
        for node in nodes[: self._positions[end]]:
            value = node.meta.get(VALUE)
            if node.op == "get_attr":
                self._outside[node] = self._interpreter.fetch_attr(str(node.target))
            elif value and value.maker and value.maker.name in _AUTOGRAD:
                self._outside[node] = torch.zeros(value.shape, dtype=value.dtype).to(value.device)
            elif node.op != "placeholder" and not _is_for_autograd(node):
                self._steps.append(node)
        self._end = end
        self._draws = {
            node: torch.frombuffer(bytearray(node.meta[CALL].draw[0]), dtype=torch.uint8)
            for node in self._steps
            if CALL in node.meta and node.meta[CALL].draw
        }
        self._names: dict[Node, str] = {}
        # The node that is running, and the trace's inputs by their names.
        self.node: Node | None = None
        self.inputs: dict[str, Node] = {}

    def trace(self) -> str:
        values = {node: _stand_in(found) for node, found in self._outside.items()}
        inputs = [node for node in values if VALUE in node.meta and values[node] is not None]
        devices = {device for node in self._steps for device, _ in _autocast_of(node)}

        def step(*tensors: Tensor) -> tuple[Tensor, ...]:
            self._interpreter.env = {**values, **dict(zip(inputs, tensors, strict=True))}
            self.inputs = {self._name(node): node for node in inputs}
            results = self._run_steps()
            # The passes that follow compare constants, which fails under the weights' guard.
            modes.enter_context(internals.without_dispatch_modes())
            return results or tensors or (torch.empty(0),)

        with ExitStack() as modes:
            # Gradients would keep every activation.
            modes.enter_context(torch.no_grad())
            # These put back what the graph's own nodes switch.
            for device in {"cpu", *devices}:
                modes.enter_context(torch.autocast(device, enabled=False, cache_enabled=False))
            tensors = tuple(values[node] for node in inputs)
            # The check would run it twice more, and fail on dropout.
            return str(torch.jit.trace(step, tensors, check_trace=False).graph)

    def _run_steps(self) -> tuple[Tensor, ...]:
        """Returns what no step reads, and what the node after them does."""
        env, kept = self._interpreter.env, set(self._end.all_input_nodes)
        last_uses = {source: node for node in self._steps for source in node.all_input_nodes}
        for node in self._steps:
            self.node = node
            with compile_internals.trace_scope(f"node{self._positions[node]}"):
                env[node] = self._run(node)
            self._name(node)
            for source in node.all_input_nodes:
                if last_uses[source] is node and source not in kept:
                    del env[source]
        self.node = None
        return tuple(env[node] for node in self._steps if isinstance(env.get(node), Tensor))

    def _run(self, node: Node) -> Any:
        args, kwargs = self._interpreter.fetch_args_kwargs_from_env(node)
        if node.op == "call_module":
            return args[1]  # A trace has no backward.
        if node in self._draws:
            # Other draws could give other shapes, as in a mixture of experts.
            torch.set_rng_state(self._draws[node])
        return getattr(self._interpreter, node.op)(node.target, args, kwargs)

    def _name(self, node: Node) -> str:
        """As in the fx graph, unless the op gave back its argument."""
        value = self._interpreter.env[node]
        if isinstance(value, Tensor):
            is_new = VALUE in node.meta or node.meta[CALL].writes
            if name := compile_internals.name_traced(value, node.name if is_new else None):
                self._names[node] = name
        return self._names.get(node, node.name)

    def spelled(self, node: Node) -> str:
        """A node that is not in the trace, with the trace's names for its arguments."""

        def name(source: Node) -> Any:
            return _Name(f"%{self._names[source]}" if source in self._names else source.name)

        parts = [repr(argument) for argument in map_arg(node.args, name)]
        parts += [f"{key}={value!r}" for key, value in map_arg(node.kwargs, name).items()]
        return f"{_name_of_call(node)}({', '.join(parts)})" if CALL in node.meta else node.name


def _name_of_call(node: Node) -> str | None:
    return node.meta[CALL].name if CALL in node.meta else None


def _is_for_autograd(node: Node) -> bool:
    return _name_of_call(node) in _AUTOGRAD or node.target is torch.set_grad_enabled


def _autocast_of(node: Node) -> Any:
    return node.meta[CALL].autocast if CALL in node.meta else ()


def _stand_in(value: Any) -> Any:
    value = sandbox.stand_in(value)
    return value.detach() if isinstance(value, Tensor) else value
