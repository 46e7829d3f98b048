"""The private interfaces of torch.compile and the tracers. Each is looked for before it is used.

Nothing is hooked beforehand: what torch.compile produced is read from what it keeps alive.
"""

import gc
import logging
import math
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import torch

from .._containment import Unavailable
from .modules import unwrap

MAX_GRAPHS = 40
T = TypeVar("T")


def _loaded(module: str, *attributes: str) -> Any:
    """An attribute of a module that is already imported, else None."""
    found: Any = sys.modules.get(module)
    for attribute in attributes:
        found = getattr(found, attribute, None)
    return found


def dynamo_graphs() -> Iterator[tuple[str, str]]:
    """(label, text) for each graph that Dynamo handed to a backend, even one that then failed."""
    if "torch._dynamo" not in sys.modules:
        return
    compiled_frames = _loaded("torch._dynamo.convert_frame", "input_codes", "seen")
    if compiled_frames is not None and not compiled_frames:
        return  # spares most runs the scan below
    graphs = [
        value
        for value in gc.get_objects()
        if issubclass(type(value), torch.fx.GraphModule)
        and "compile_subgraph_reason" in vars(value)
    ]
    counters = _loaded("torch._dynamo.utils", "counters") or {}
    if not graphs and counters.get("stats", {}).get("unique_graphs"):
        raise Unavailable("torch.compile produced graphs, but no longer holds them")
    for position, graph in _latest(sorted(graphs, key=_compile_id)):
        frame, version = _compile_id(graph)
        reason = graph.compile_subgraph_reason
        heading = f"# Frame {frame}, compilation {version}\n" if frame >= 0 else ""
        if getattr(reason, "graph_break", False):
            summary = str(reason.reason).strip().partition("\n")[0]
            heading += f"# Ends in a graph break: {summary}\n"
        label = f"{frame}-{version}" if frame >= 0 else str(position)
        yield label, f"{heading}{graph.print_readable(print_output=False)}"


def _compile_id(graph: Any) -> tuple[int, int]:
    """The [frame/compilation] of torch's own logs; (-1, -1) where graphs do not carry it."""
    compile_id = graph.meta.get("dynamo_compile_id")
    frame = getattr(compile_id, "frame_id", None)
    return (-1, -1) if frame is None else (frame, compile_id.frame_compile_id or 0)


def inductor_code() -> Iterator[tuple[str, str]]:
    """(label, text) for each module that Inductor generated, or took from its cache."""
    if "torch._inductor.codecache" not in sys.modules:
        return
    modules = _loaded("torch._inductor.codecache", "PyCodeCache", "modules")
    if modules is None:
        raise Unavailable("this torch does not list the code that Inductor generated")
    # Single kernels are loaded as modules too; only a whole graph has `call`.
    files = dict.fromkeys(module.__file__ for module in modules if hasattr(module, "call"))
    missing = 0
    for position, file in _latest(list(files)):
        try:
            text = Path(file).read_text(encoding="utf-8", errors="replace")
        except OSError:
            missing += 1
            continue
        direction = re.match(r"# AOT ID: \['\d+_(\w+)'", text)
        yield f"{position}-{direction[1]}" if direction else str(position), text
    if missing:
        raise Unavailable(f"{missing} generated files are no longer in Inductor's cache folder")


def _latest(items: list[T]) -> Iterator[tuple[int, T]]:
    yield from list(enumerate(items))[-MAX_GRAPHS:]
    if len(items) > MAX_GRAPHS:
        raise Unavailable(f"only the last {MAX_GRAPHS} of {len(items)} were kept")


def script_methods(module: Any) -> list[Any]:
    """`forward` alone, since its inlined graph has what it calls; else the exported methods."""
    compiled = getattr(module, "_c", None)
    if compiled is None or compiled._has_method("forward"):
        return [module.forward]
    return [compiled._get_method(name) for name in compiled._method_names()]


def is_exported(method: object) -> bool:
    """Whether it is marked with `@torch.jit.export`."""
    mark = vars(method).get("_torchscript_modifier") if type(method) is FunctionType else None
    return str(mark).startswith("export")


@contextmanager
def trace_scope(name: str) -> Iterator[None]:
    """What `torch.jit.trace` records inside is printed with `scope: NAME`."""
    state = _loaded("torch._C", "_get_tracing_state")
    state = state and state()
    if not hasattr(state, "push_scope"):
        raise Unavailable("this torch does not say which op a traced node belongs to")
    state.push_scope(name)
    try:
        yield
    finally:
        state.pop_scope()


def name_traced(tensor: torch.Tensor, name: str | None) -> str | None:
    """Names a tensor's value in the running trace, if given a name. Returns what it is called."""
    find = _loaded("torch._C", "_get_value_trace")
    if find is None:
        return None
    value = find(tensor)
    if name is not None:
        value.setDebugName(name)
    return str(value.debugName())


def shed_compile_wrappers(borrowed: torch.nn.Module) -> None:
    """The tracers refuse compiled submodules, so give them the ones inside."""
    for module in list(borrowed.modules()):
        if isinstance(module, torch.jit.ScriptModule):
            continue
        attributes = vars(module)
        attributes.pop("_compiled_call_impl", None)
        children = attributes["_modules"]
        if any(child is not None and unwrap(child) is not child for child in children.values()):
            attributes["_modules"] = {
                name: None if child is None else unwrap(child) for name, child in children.items()
            }


@contextmanager
def logging_preserved() -> Iterator[None]:
    """Loading and running Dynamo resets the levels and handlers of torch's loggers."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    saved = [
        (logger, logger.level, logger.propagate, logger.handlers[:])
        for logger in loggers
        if isinstance(logger, logging.Logger)
    ]
    try:
        # TORCH_TRACE's logger ignores logging.disable(), and our tracing is not the user's.
        logging.getLogger("torch.__trace").handlers.clear()
        yield
    finally:
        for logger, level, propagate, handlers in saved:
            logger.propagate, logger.handlers[:] = propagate, handlers
            if logger.level != level:
                logger.setLevel(level)


@contextmanager
def tracer_state_preserved() -> Iterator[None]:
    """Put back what the tracers patch, in case an interruption cuts their own clean-up short."""
    with ExitStack() as undo:
        for owner, names in _patched_by_tracers():
            for name in names:
                if hasattr(owner, name):
                    undo.callback(_reset, owner, name, getattr(owner, name))
        # With this off, fx follows a compiled function as it is written.
        config = _loaded("torch._dynamo.config")
        if hasattr(config, "error_on_nested_fx_trace"):
            undo.enter_context(config.patch(error_on_nested_fx_trace=False))
        undo.enter_context(getattr(torch._C, "_PreserveDispatchKeyGuard", nullcontext)())
        # TorchScript remembers each module type, also one that it compiled by half.
        if (types := _loaded("torch.jit._recursive", "concrete_type_store")) is not None:
            scripting = sys.modules["torch.jit._recursive"]
            undo.callback(_reset, scripting, "concrete_type_store", types)
            _reset(scripting, "concrete_type_store", type(types)())
        yield


def _patched_by_tracers() -> list[tuple[object, list[str]]]:
    return [
        (math, [name for name in vars(math) if not name.startswith("_")]),
        (torch.nn.Module, ["__call__", "__getattr__"]),
        (torch.compiler, ["_is_compiling_flag", "_is_exporting_flag"]),
        (_loaded("torch.fx._symbolic_trace"), ["CURRENT_PATCHER", "_is_fx_tracing_flag"]),
        (_loaded("torch.jit._trace"), ["_trace_module_map"]),
        (_loaded("torch._dynamo.config"), ["allow_rnn"]),
    ]


def _reset(owner: object, name: str, value: object) -> None:
    if getattr(owner, name) is not value:
        setattr(owner, name, value)
