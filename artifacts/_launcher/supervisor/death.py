"""How a script died without an exception, in the form of data/failure.json."""

from __future__ import annotations

import signal
from dataclasses import dataclass
from typing import Any

from ..._host.sites import is_user_file
from ..._host.user_files import relative_name
from ..._scene.scene import Captured, Scene
from ..._sections.failure.traceback_text import frame_lines
from .script_state import ScriptState
from .stacks import parse_stacks

_FATAL_ERROR_HEADING = "Fatal Python error: "
_NATIVE_CRASH = "Native code crashed: an extension, a library or a driver."
_SIGNAL_NOTES = {
    "SIGSEGV": _NATIVE_CRASH,
    "SIGFPE": _NATIVE_CRASH,
    "SIGILL": "Native code used an instruction that this CPU lacks, or reached a trap.",
    "SIGBUS": "A mapped file or shared memory gave out; /dev/shm may be too small.",
    "SIGABRT": "The process aborted; native code usually says why at the end of the output.",
    "SIGTERM": "It was told to stop, as by `kill`, a scheduler's time limit or pre-emption.",
    "SIGHUP": "Its terminal or session was closed.",
    "SIGXCPU": "It used up its limit of CPU time.",
}


@dataclass(frozen=True)
class Death:
    # Minus the signal's number, if a signal ended the script.
    status: int
    hang_seconds: float | None
    stacks: str
    output: tuple[bytes, bool]
    # Seconds since the epoch; of a hang, when progress stopped.
    time: float

    @property
    def is_clean_exit(self) -> bool:
        return self.status == 0 and self.hang_seconds is None

    @property
    def name(self) -> str:
        if self.status >= 0:
            return f"exit status {self.status}"
        try:
            return signal.Signals(-self.status).name
        except ValueError:
            return f"signal {-self.status}"

    @property
    def dump(self) -> str:
        """A script that turns faulthandler on itself gets the dump in its output."""
        if self.stacks or self.status >= 0:
            return self.stacks
        _, heading, rest = self.output[0].decode(errors="replace").rpartition(_FATAL_ERROR_HEADING)
        return heading + rest if heading else ""


def describe_death(death: Death, journal: ScriptState, scene: Scene) -> Captured:
    if death.is_clean_exit:
        return Captured(None)
    stacks = parse_stacks(death.dump, scene.project_root, scene.redactor)
    data = {**_blank(journal), **_cause(death, journal), **_user_place(stacks), "stacks": stacks}
    last_line = f"{data['type']}: {data['message']}\n"
    return Captured(data, {"traceback.txt": _stacks_text(stacks) + last_line})


def describe_lost_error(
    error: dict[str, Any], death: Death, journal: ScriptState, scene: Scene
) -> Captured:
    """For an exception whose export ended before it reached the failure section."""
    data = _blank(journal) | {"type": error["type"], "message": error["message"]}
    data["kind"] = "exit" if error["type"] == "SystemExit" else "exception"
    data["note"] = f"The script ended ({death.name}) before it could export more of this error."
    frames = [
        {"file": relative_name(file, scene.project_root), "line": line, "function": function}
        | {"user": is_user_file(file), "repeated": 0}
        for file, line, function in error["places"]
    ]
    stacks = [{"thread": "main", "current": True, "frames": frames}]
    text = _stacks_text(stacks) + f"{data['type']}: {data['message']}\n"
    return Captured(data | _user_place(stacks), {"traceback.txt": text})


def _blank(journal: ScriptState) -> dict[str, Any]:
    unknown = ("file", "line", "function", "exit_code", "module", "module_type", "exception")
    step = journal.heartbeat.step
    return dict.fromkeys(unknown) | {
        "step": step,
        "step_source": None if step is None else "recorder",
        "module_inputs": [],
        "stacks": [],
    }


def _cause(death: Death, journal: ScriptState) -> dict[str, Any]:
    if death.hang_seconds is not None:
        return {
            "kind": "hang",
            "type": "Hang",
            "message": f"no progress for {death.hang_seconds:g} s",
            "note": "There was no module call, backward, optimizer step or output in that time. "
            "The stacks were taken before the script was stopped.",
        }
    if death.status > 0:
        return {
            "kind": "exit",
            "type": "os._exit" if death.stacks else "exit",
            "message": f"the process ended with status {death.status}",
            "exit_code": death.status,
            "note": "No exception reached the top of the script, so there are no locals.",
        }
    cause: dict[str, Any] = {"kind": "signal", "type": death.name}
    cause["message"] = (signal.strsignal(-death.status) or death.name).partition(":")[0]
    notes = [_SIGNAL_NOTES.get(death.name)]
    if death.status == -signal.SIGKILL:
        cause["out_of_memory"], why = journal.memory.explain_kill()
        notes = [why, "SIGKILL leaves no stacks."]
    if journal.has_ended:
        notes.append("The script's last line had already run.")
    return cause | {"note": " ".join(filter(None, notes)) or None}


def _user_place(stacks: list[dict[str, Any]]) -> dict[str, Any]:
    """The innermost line of the user's: in the thread that got the signal, else in the main one."""
    # faulthandler lists the main thread last.
    for stack in [*(each for each in stacks if each["current"]), *reversed(stacks)]:
        for frame in reversed(stack["frames"]):
            if frame["user"]:
                return {key: frame[key] for key in ("file", "line", "function")}
    return {}


def _stacks_text(stacks: list[dict[str, Any]]) -> str:
    lines = []
    for stack in stacks:
        kind = "Current thread" if stack["current"] else "Thread"
        lines.append(f"{kind} {stack['thread']} (most recent call last):")
        lines += [*frame_lines(stack["frames"]), ""]
    return "".join(f"{line}\n" for line in lines)
