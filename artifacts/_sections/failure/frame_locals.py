"""Chooses which of a frame's variables are worth showing, and summarizes them."""

import linecache
import re
from collections.abc import Iterable
from itertools import islice
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from ..._records.values import ValueSummary
from ..._scene.inspector import Inspector
from ..._scene.live_frames import Position, is_module_level, variables
from ..._summaries.arrays import is_array
from ..._values import peek
from ..._values.redaction.clipping import REDACTION_MARGIN
from ..._values.redaction.redactor import Redactor, is_secret

MAX_USER_LOCALS = 100
MAX_LIBRARY_LOCALS = 12
_MAX_SEARCHED = 500
# What an interactive shell keeps among the user's variables.
_SHELL_NAMES = frozenset({"In", "Out", "exit", "quit"})


def learn_secrets(positions: Iterable[Position], redactor: Redactor) -> None:
    """A secret must be known before any text that holds it is cut short."""
    opened: set[int] = set()
    for position in positions:
        if id(position.frame) in opened:
            continue
        opened.add(id(position.frame))
        found = variables(position.frame)
        _learn(found.items(), redactor)
        for value in islice(found.values(), _MAX_SEARCHED) if position.is_user else ():
            if id(value) not in opened and not peek.is_a(value, ModuleType, type):
                opened.add(id(value))
                held = value if peek.is_a(value, dict) else peek.attributes(value)
                _learn(list(islice(dict.items(held), _MAX_SEARCHED)), redactor)


def _learn(entries: Iterable[tuple[Any, Any]], redactor: Redactor) -> None:
    for name, value in entries:
        is_text = type(name) is str and type(value) is str
        if is_text and len(value) <= REDACTION_MARGIN and is_secret(name, value):
            redactor.learn({name: value})


def summarize_locals(position: Position, inspector: Inspector) -> tuple[list[ValueSummary], int]:
    """A frame's `locals`, in the order in which they were bound, and how many were left out."""
    found = variables(position.frame)
    if is_module_level(position.frame):
        found = {name: value for name, value in found.items() if _is_data(name, value, found)}
    found.pop("__class__", None)
    limit = MAX_USER_LOCALS if position.is_user else MAX_LIBRARY_LOCALS
    chosen = set(_most_telling(found, position)[:limit] if len(found) > limit else found)
    summaries = [inspector.summary(name, value) for name, value in found.items() if name in chosen]
    if not position.is_user:
        for summary in summaries:
            summary.items = []
    return summaries, len(found) - len(summaries)


def _is_data(name: str, value: object, namespace: dict[str, Any]) -> bool:
    """Leaves out imports, functions, classes and the interpreter's own names."""
    if name.startswith("__") and name.endswith("__"):
        return False
    if "get_ipython" in namespace and (name.startswith("_") or name in _SHELL_NAMES):
        return False
    if peek.is_a(value, ModuleType, type, FunctionType, BuiltinFunctionType, MethodType):
        return False
    return peek.class_module(type(value)) not in ("typing", "__future__", "functools")


def _most_telling(found: dict[str, Any], position: Position) -> list[str]:
    """Names on the failing line, then arguments, then arrays; among equals, the latest."""
    code = position.frame.f_code
    on_line = _names_on_line(position)
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    latest_first = reversed(found)
    return sorted(
        latest_first,
        key=lambda name: (name not in on_line, name not in arguments, not is_array(found[name])),
    )


def _names_on_line(position: Position) -> set[str]:
    return set(re.findall(r"\w+", linecache.getline(position.filename, position.line or 0)))
