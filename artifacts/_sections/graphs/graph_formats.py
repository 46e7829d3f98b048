"""Turns each kind of graph into text."""

from __future__ import annotations

import re
import sys
from typing import Any

from ..._containment import describe
from ..._values import peek
from ...errors import ArtifactsError

_ANNOTATIONS = {"val", "example_value", "tensor_meta", "stack_trace"}
_ACCEPTED = (
    "text, an fx Graph or GraphModule, an ExportedProgram, a ScriptModule, "
    "or an object with a format() method"
)
_CONSTANT = re.compile(r"^( *%\S+ : (.+?) = prim::Constant\[value=)(.*)(?=\]\(\))", re.MULTILINE)
_SETTING = re.compile(r"(bool|str|Device)(\[\])?")
_NUMBER = re.compile(r"(int|float|complex|Scalar)(\[\])?")


def graph_text(graph: object) -> str:
    """The graph as it is now; a later pass may change it in place."""
    if isinstance(graph, str):
        return graph
    kind = type(graph).__name__
    try:
        text = _torch_graph_text(graph)
        if text is None and callable(format_graph := getattr(graph, "format", None)):
            text = str(format_graph())
    except Exception as error:
        raise ArtifactsError(
            f"This {kind} cannot be written as text ({describe(error)})"
        ) from error
    if text is None:
        is_model = peek.is_module(graph)
        hint = " To have a model traced, pass it to add_model()." if is_model else ""
        raise ArtifactsError(f"add_graph() takes {_ACCEPTED}, not {kind}.{hint}")
    return text


def without_values(script_graph: str, *, scalars: bool = True, numbers: bool = False) -> str:
    """TorchScript prints small constant tensors in full. `scalars` are those without dimensions."""

    def blanked(found: re.Match[str]) -> str:
        start, kind, value = found.groups()
        if _NUMBER.fullmatch(kind):
            return f"{start}<{kind}>" if numbers else found[0]
        is_shown = _SETTING.fullmatch(kind) or (not scalars and re.fullmatch(r"\{.*\}", value))
        return found[0] if is_shown else f"{start}<Tensor>"

    return _CONSTANT.sub(blanked, script_graph)


def _torch_graph_text(graph: Any) -> str | None:
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    if isinstance(graph, torch.fx.GraphModule):
        # print_readable() adds shapes and source lines, but its imports take a second.
        annotated = any(_ANNOTATIONS & node.meta.keys() for node in graph.graph.nodes)
        code = graph.print_readable(print_output=False) if annotated else graph.code
        return _paragraphs(code, graph.graph)
    if isinstance(graph, torch.fx.Graph | torch.Graph | torch.export.ExportedProgram):
        return _paragraphs(graph)
    if isinstance(graph, torch.jit.ScriptFunction):
        return _script_text(graph)
    if isinstance(graph, torch.jit.ScriptModule):
        from ..._torch.compile_internals import script_methods

        return _paragraphs(*map(_script_text, script_methods(graph)))
    return None


def _script_text(function: Any) -> str:
    """`code` stops at the first level of submodules; the inlined graph has all of them."""
    return _paragraphs(function.code, function.inlined_graph)


def _paragraphs(*parts: object) -> str:
    return "\n\n".join(str(part).strip() for part in parts) + "\n"
