"""The source of a function, class, module or file, taken when it is added."""

import ast
import inspect
import os
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ..._containment import Unavailable
from ..._host.source_text import read_source, split_lines, syntax_tree
from ..._host.user_files import module_file
from ..._scene.additions import SourceAddition
from ..._scene.live_frames import is_built_module
from ..._torch.modules import unwrap
from ..._values import peek
from ...errors import ArtifactsError

_MAX_WRAPPERS = 20


def snapshot_source(source: object) -> SourceAddition:
    if isinstance(source, str):
        return SourceAddition("text", source)
    target = _unwrapped(source)
    name = _name(target)
    try:
        return SourceAddition(name, _text(target))
    except Unavailable as reason:
        return SourceAddition(name, reason=str(reason))


def _unwrapped(source: Any) -> Any:
    for _ in range(_MAX_WRAPPERS):
        if peek.is_module(source):
            return unwrap(source) if is_built_module(source) else source
        if peek.is_a(source, partial):
            source = source.func
        elif peek.is_a(source, MethodType, classmethod, staticmethod):
            source = source.__func__
        elif not peek.is_a(source, type) and "__wrapped__" in peek.attributes(source):
            source = peek.attributes(source)["__wrapped__"]
        else:
            break
    return source


def _name(target: Any) -> str:
    if isinstance(target, os.PathLike):
        return os.path.basename(os.fsdecode(target))
    if peek.is_a(target, ModuleType):
        return str(peek.attributes(target).get("__name__"))
    if peek.is_a(target, type):
        return peek.class_name(target)
    if inspect.isroutine(target) and not peek.is_module(target):
        return str(getattr(target, "__qualname__", peek.type_name(target)))
    if callable(target):
        return peek.type_name(target)
    raise ArtifactsError(
        f"add_source_code cannot take {peek.type_name(target)}: give it text, a function, a class,"
        " a module, an nn.Module or a Path"
    )


def _text(target: Any) -> str:
    if isinstance(target, os.PathLike):
        return read_source(os.fsdecode(target))
    if peek.is_a(target, ModuleType):
        filename = module_file(target)
        if filename is None:
            raise Unavailable("the module did not come from a file")
        return read_source(filename, peek.attributes(target))
    if peek.inherits(target, "torch", "GraphModule", "ScriptModule", "ScriptFunction"):
        # A scripted module without a compiled `forward` has no code.
        with suppress(AttributeError, RuntimeError):
            return str(target.code)
    if peek.is_a(target, FunctionType):
        if target.__code__.co_filename == "<string>":
            # Python 3.13.0 would answer with the text of `python -c`, whichever string it was.
            raise Unavailable("it was made from a string")
        return _inspected(target)
    if inspect.isroutine(target):
        raise Unavailable("it is built in")
    cls = target if peek.is_a(target, type) else type(target)
    return _class_around_methods(cls) or _inspected(cls)


def _inspected(target: Any) -> str:
    try:
        return inspect.getsource(target)
    except TypeError:
        raise Unavailable("it is built in, or its module has no file") from None
    # `inspect` parses and tokenizes a file that may since have become anything.
    except Exception:
        raise Unavailable("Python does not have its source") from None


def _class_around_methods(cls: type) -> str | None:
    """`inspect` looks for a class by name in its module's file: a notebook has no such file."""
    for member in peek.class_namespace(cls).values():
        method = _unwrapped(member) if type(member) is FunctionType else None
        if type(method) is FunctionType and (text := _class_around(method.__code__, cls)):
            return text
    return None


def _class_around(code: CodeType, cls: type) -> str | None:
    tree = syntax_tree(code.co_filename)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.ClassDef) and node.name == peek.class_name(cls):
            first = (node.decorator_list[0] if node.decorator_list else node).lineno
            last = node.end_lineno or first
            if first <= code.co_firstlineno <= last:
                lines = split_lines(read_source(code.co_filename))
                return "\n".join(lines[first - 1 : last]) + "\n"
    return None
