"""Hands the hook down to the processes that this one starts, and keeps it out of `os.environ`."""

from __future__ import annotations

import functools
import json
import os
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .._export.plan import Plan
from .._host.stand_ins import StandIns, unseen_by_warnings
from .._host.touched.callers import is_our_work
from .._host.tracebacks import drop_own_frame
from .._scene.scene import Options
from .standby import HOOK_FOLDER, VARIABLE, interpreter, unhook

# The calls that take a whole environment, and its place among their arguments.
_STARTERS = ((subprocess.Popen, "_execute_child", 7), (os, "execve", 2), (os, "posix_spawn", 2))
_stand_ins = StandIns()


@dataclass(frozen=True)
class Settings:
    """What every watched process is told."""

    plan: Plan
    # Where the supervisor listens; None without one.
    address: str | None

    def encode(self) -> str:
        plan = self.plan
        return json.dumps(
            [str(plan.directory), plan.directory_is_chosen, asdict(plan.options), self.address]
        )

    @classmethod
    def decode(cls, text: str) -> Settings:
        directory, is_chosen, options, address = json.loads(text)
        options |= {name: tuple(options[name]) for name in ("redact", "silence")}
        return cls(Plan(Path(directory), is_chosen, Options(**options)), address)

    def as_variable(self, supervisor: int) -> str:
        return f"{interpreter()}{supervisor}|{self.encode()}"


def hooked(variables: Mapping[str, str], variable: str) -> dict[str, str]:
    return {**variables, VARIABLE: variable, "PYTHONPATH": _path(variables.get("PYTHONPATH"))}


def _path(users: str | None) -> str:
    if users is None:
        return HOOK_FOLDER
    # Python ignores an empty variable, but takes an empty entry for the working directory.
    return os.pathsep.join(filter(None, [HOOK_FOLDER, users]))


def hand_down(variable: str) -> None:
    """Children inherit the C library's variables, of which `os.environ` is only a copy."""
    if _stand_ins:  # In a fork.
        return
    unhook(os.environ)
    put = os.putenv
    put(VARIABLE, variable)
    put("PYTHONPATH", _path(os.environ.get("PYTHONPATH")))

    def keep_hook(_caller: object, _result: object, name: Any, value: Any = None) -> None:
        if os.fsdecode(name) == "PYTHONPATH":
            put("PYTHONPATH", _path(value and os.fsdecode(value)))

    for name in ("putenv", "unsetenv"):
        _stand_ins.listen(os, name, keep_hook)
    for owner, name, position in _STARTERS:
        _stand_ins.put(owner, name, functools.partial(_adding_hook, variable, position))


def are_children_watched() -> bool:
    return bool(_stand_ins)


def _adding_hook(variable: str, position: int, start: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start)
    def start_hooked(*args: Any, **kwargs: Any) -> Any:
        given: Any = args[position] if len(args) > position else None
        if _is_inherited(given) and VARIABLE not in given and not is_our_work():
            args = (*args[:position], hooked(given, variable), *args[position + 1 :])
        try:
            return start(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise

    start_hooked.__code__ = unseen_by_warnings(start_hooked.__code__)  # type: ignore[attr-defined]
    return start_hooked


def _is_inherited(variables: Any) -> bool:
    """One without PATH was made from nothing, to hold only what it holds."""
    if not isinstance(variables, Mapping) or not all(isinstance(key, str) for key in variables):
        return False
    return "PATH" in variables and isinstance(variables.get("PYTHONPATH", ""), str)
