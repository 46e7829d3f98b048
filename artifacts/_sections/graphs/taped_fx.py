"""The code of a GraphModule that was built from a tape, with shapes and remarks."""

from __future__ import annotations

import re

from torch.fx import GraphModule, Node

from ..._playback.listing import type_text
from ..._scene.scene import Scene
from .from_tape import CALL, VALUE, CustomBackward, TapedGraph
from .remarks import Remarks

_INDENT = "    "
# fx frees each value after its last use, on the same line.
_FREEING = re.compile(r";  (\w+ = )+None$")
# Past this, the list of nodes would only crowd out the code when the file is cut.
_MOST_NODES_LISTED = 4000


def fx_text(graph: TapedGraph, scene: Scene) -> str:
    module, tape = graph.module, graph.tape
    remarks = Remarks(module.graph.nodes, tape, tape, scene)
    lines = _function("forward", module, remarks) + remarks.ending()
    for name, part in module.named_children():
        if isinstance(part, CustomBackward) and part.backward is not None:
            lines += ["", *_function(name, part.backward, remarks)]
    if len(module.graph.nodes) <= _MOST_NODES_LISTED:
        lines += ["", str(module.graph)]
    return "\n".join(lines) + "\n"


def _function(name: str, module: GraphModule, remarks: Remarks) -> list[str]:
    arguments = [node for node in module.graph.nodes if node.op == "placeholder"]
    steps = [node for node in module.graph.nodes if node.op != "placeholder"]
    # Each of the steps has one line, and they come last.
    code = [line.strip() for line in module.code.splitlines() if line.strip()][-len(steps) :]
    body: list[str] = []
    waiting: list[str] = []
    for node, line in zip(steps, code, strict=True):
        line = _FREEING.sub("", line).removesuffix(";")
        if line.startswith(f"{node.name} = "):
            line = _annotated(node) + line.removeprefix(node.name)
        waiting.append(line + remarks.after(node))
        # Weights and switches of mode go under the comment of the op that they are for.
        if CALL in node.meta or node.all_input_nodes or node is steps[-1]:
            body += remarks.before(node) + waiting
            waiting = []
    signature = ["self,", *(f"{_annotated(node)},{remarks.after(node)}" for node in arguments)]
    return [f"def {name}(", *_indented(signature), "):", *_indented(body[not body[0] :])]


def _annotated(node: Node) -> str:
    return f'{node.name}: "{type_text(node.meta[VALUE])}"' if VALUE in node.meta else node.name


def _indented(lines: list[str]) -> list[str]:
    return [_INDENT + line if line else line for line in lines]
