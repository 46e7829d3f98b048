"""Takes back what Python code changes, where it has to run in the user's own process.

Before each function runs, what it can reach by the names in its code is noted: its arguments,
closure and globals, and their attributes and items. Only this thread is followed.
"""

import dis
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from .._containment import Unavailable
from .._host.sites import LIBRARY_FOLDERS, is_our_file, is_user_file
from .._torch.trees import ATOMS
from .._values.peek import is_a
from .conditions import Conditions
from .snapshots import Snapshot, snapshot_of, snapshot_of_namespace

MAX_OBJECTS = 200_000
_FRAMEWORKS = tuple(os.path.dirname(library.__file__ or "") + os.sep for library in (torch, np))
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen")


class _Stop(BaseException):
    """Not an Exception, so that the stopped code's own handlers let it through."""


class UndoLog:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        # What existed before the code ran, by id. What it makes itself needs no undoing.
        self._old: dict[int, Any] = {}
        self._snapshots: dict[int, Snapshot] = {}
        self._reached: set[int] = set()
        self._restorers: list[Callable[[], object]] = []
        self._followed_code: dict[int, CodeType] = {}
        # Every name in that code, and the attributes that wait for theirs to turn up.
        self._names: set[str] = set()
        self._unnamed: defaultdict[str, list[Any]] = defaultdict(list)
        self._imports = 0
        self._obstacle: str | None = None

    def note_old(self, value: Any) -> None:
        pending = [value]
        while pending:
            value = pending.pop()
            if type(value) in ATOMS or id(value) in self._old:
                continue
            self._old[id(value)] = value
            # A frame does not show the function that runs in it, so its closure is looked at now.
            if _is_callable_part(value):
                pending += self._snapshot(value).items

    @contextmanager
    def following(self) -> Iterator[None]:
        """Raises Unavailable before the code touches state that could not be put back."""
        earlier = sys.gettrace()
        try:
            sys.settrace(self._on_call)
            yield
        except BaseException as error:
            # Native code may have turned the stop into an error of its own.
            if self._obstacle is None or isinstance(error, KeyboardInterrupt):
                raise
        finally:
            sys.settrace(earlier)
            self._undo()
        if self._obstacle is not None:
            raise Unavailable(self._obstacle)

    def _undo(self) -> None:
        while self._restorers:
            # After a device-side assert, a device's generator takes no state.
            with suppress(RuntimeError):
                self._restorers.pop()()
        for table in (self._old, self._snapshots, self._reached, self._unnamed):
            table.clear()

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        code = frame.f_code
        if code.co_name == "_find_and_load":  # What an import defines must stay.
            self._imports += 1
            frame.f_trace_lines = False
            return self._on_import_event
        owner = _owner_of(code.co_filename)
        if self._imports or owner == "ours":
            return None
        is_called = frame.f_back is not None and id(frame.f_back.f_code) in self._followed_code
        if owner == "framework" and not is_called:
            return None
        given = [item for item in frame.f_locals.items() if id(item[1]) in self._old]
        if owner == "framework":
            # Only the methods of objects that the step keeps, such as a scheduler or a UserDict.
            given = [item for item in given if item[0] == "self" and not is_a(item[1], nn.Module)]
        if given or owner == "user" or (owner == "library" and is_called):
            if id(code) not in self._followed_code:
                given += self._read(code, None if owner == "framework" else frame.f_globals)
            self._reach(given)
        return None

    def _on_import_event(self, _frame: FrameType, event: str, _argument: object) -> Any:
        self._imports -= event == "return"
        return self._on_import_event

    def _read(self, code: CodeType, its_globals: dict[str, Any] | None) -> list[tuple[str, Any]]:
        """Learn this code's names, and return the values that they lead to."""
        self._followed_code[id(code)] = code
        # A text may be the argument of `getattr`.
        names = {*code.co_names, *(text for text in code.co_consts if type(text) is str)}
        self._names |= names
        found = [(name, value) for name in names for value in self._unnamed.pop(name, ())]
        if its_globals is not None:
            earlier = self._namespace(its_globals).named
            used = (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
            found += [(name, earlier.get(name)) for name in used]
        return found

    def _reach(self, pending: list[tuple[str, Any]]) -> None:
        while pending:
            label, value = pending.pop()
            if type(value) in ATOMS or id(value) in self._reached:
                continue
            self._reached.add(id(value))
            self.note_old(value)
            if len(self._reached) > MAX_OBJECTS:
                self._meet(f"it reaches over {MAX_OBJECTS:,} objects", leads_outside=False)
                return
            if is_a(value, type, ModuleType):
                for namespace in _namespaces(value):
                    pending += self._attributes(self._namespace(namespace))
                continue
            snapshot = self._snapshot(value)
            if snapshot.obstacle is not None:
                self._meet(f"`{label}` holds {snapshot.obstacle}", snapshot.leads_outside)
            pending += [(label, type(value)), *self._attributes(snapshot)]
            if not is_a(value, FunctionType):  # Its closure is reached if it runs.
                pending += [(label, item) for item in snapshot.items]

    def _attributes(self, snapshot: Snapshot) -> list[tuple[str, Any]]:
        named = []
        for name, value in snapshot.named.items():
            self.note_old(value)
            if name in self._names:
                named.append((name, value))
            elif type(value) not in ATOMS:
                self._unnamed[name].append(value)
        return named

    def _snapshot(self, value: Any) -> Snapshot:
        return self._snapshots.get(id(value)) or self._keep(value, snapshot_of(value))

    def _namespace(self, owner: Any) -> Snapshot:
        known = self._snapshots.get(id(owner))
        return known or self._keep(owner, snapshot_of_namespace(owner, self._names))

    def _keep(self, value: Any, snapshot: Snapshot) -> Snapshot:
        self._snapshots[id(value)] = snapshot
        self._restorers += snapshot.restorers
        return snapshot

    def _meet(self, obstacle: str, leads_outside: bool) -> None:
        if self._conditions.run_may_go_on:
            self._obstacle = self._conditions.refusal = (
                f"the run may go on, and the step has state that could not be put back: {obstacle}"
            )
            raise _Stop
        if leads_outside:
            self._conditions.note_outside_act(obstacle)


@lru_cache(maxsize=4096)
def _owner_of(filename: str) -> str:
    if is_user_file(filename):
        return "user"
    if is_our_file(filename):
        return "ours"
    is_installed = not LIBRARY_FOLDERS.isdisjoint(filename.split(os.sep))
    is_standard = filename.startswith(_STANDARD_LIBRARY) and not is_installed
    return "framework" if is_standard or filename.startswith(_FRAMEWORKS) else "library"


def _namespaces(value: Any) -> list[Any]:
    """A module's globals, or a class and its bases; not those of Python, torch or NumPy."""
    if is_a(value, ModuleType):
        table = object.__getattribute__(value, "__dict__")
        return [table] if _is_followed(table) else []
    return [
        base
        for base in value.__mro__
        if _is_followed(getattr(sys.modules.get(base.__module__), "__dict__", {}))
    ]


def _is_followed(module_globals: dict[str, Any]) -> bool:
    if module_globals.get("__name__") in sys.builtin_module_names:
        return False
    file = module_globals.get("__file__")
    return not isinstance(file, str) or _owner_of(file) in ("user", "library")


def _is_callable_part(value: Any) -> bool:
    kind = type(value).__name__
    return kind in ("function", "method", "cell", "partial", "staticmethod", "classmethod")
