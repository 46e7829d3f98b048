"""How a script died without an exception, in the form of data/failure.json."""

from __future__ import annotations

import signal
from dataclasses import dataclass

from ..._host.sites import is_user_file
from ..._host.user_files import relative_name
from ..._process.messages import ErrorOutline
from ..._records.failure import Failure, Frame, Stack
from ..._scene.scene import Captured, Scene
from ..._sections.failure.traceback_text import frame_lines
from ..._values.signals import MEANINGS
from ..._values.text import one_line
from .script_state import ScriptState
from .stacks import parse_stacks

_FATAL_ERROR_HEADING = "Fatal Python error: "


@dataclass(frozen=True)
class Death:
    # Minus the signal's number, if a signal ended the script.
    status: int
    hang_seconds: float | None
    stacks: str
    output: tuple[bytes, bool]
    # Seconds since the epoch; of a hang, when progress stopped.
    time: float
    # Else `status` is only a stand-in.
    is_status_known: bool = True

    @property
    def is_clean_exit(self) -> bool:
        return self.status == 0 and self.hang_seconds is None

    @property
    def name(self) -> str:
        if not self.is_status_known:
            return "Ended"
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


def describe_death(death: Death, state: ScriptState, scene: Scene) -> Captured:
    if death.is_clean_exit:
        return Captured(None)
    failure = _cause(death, state)
    names = state.heartbeat.thread_names.read()
    failure.stacks = parse_stacks(death.dump, scene.project_root, scene.redactor, names)
    return _located(failure, failure.stacks, state)


def describe_lost_error(
    error: ErrorOutline, death: Death, state: ScriptState, scene: Scene
) -> Captured:
    """For an exception whose export ended before it reached the failure section."""
    failure = Failure(
        kind="exit" if error.type == "SystemExit" else "exception",
        type=error.type,
        message=error.message,
        note=f"The script ended ({death.name}) before it could export more of this error.",
    )
    frames = [
        Frame(
            file=relative_name(file, scene.project_root),
            line=line,
            function=function,
            user=is_user_file(file),
        )
        for file, line, function in error.frames
    ]
    return _located(failure, [Stack("main", current=True, frames=frames)], state)


def _located(failure: Failure, stacks: list[Stack], state: ScriptState) -> Captured:
    """The failure with its step and line, and with traceback.txt."""
    if (step := state.heartbeat.step) is not None:
        failure.step, failure.step_source = step, "recorder"
    if frame := _user_frame(stacks):
        failure.file, failure.line, failure.function = frame.file, frame.line, frame.function
    text = _stacks_text(stacks) + f"{failure.type}: {failure.message}\n"
    return Captured(failure, {"traceback.txt": text})


def _cause(death: Death, state: ScriptState) -> Failure:
    if death.hang_seconds is not None:
        return Failure(
            kind="hang",
            type="Hang",
            message=f"no progress for {death.hang_seconds:g} s",
            hang_seconds=death.hang_seconds,
            note="There was no module call, backward, optimizer step or output in that time. "
            "The stacks were taken before the script was stopped.",
        )
    if not death.is_status_known:
        out_of_memory, why = state.memory.explain_kill()
        return Failure(
            kind="exit",
            type=death.name,
            message="the process ended without an exception",
            out_of_memory=out_of_memory or None,
            note=why if out_of_memory else "Only its parent learned the signal or exit status.",
        )
    if death.status > 0:
        return Failure(
            kind="exit",
            type="os._exit" if death.stacks else "exit",
            message=f"the process ended with status {death.status}",
            exit_code=death.status,
            note="The exit was not seen where it was raised, so there are no locals."
            if state.has_ended
            else "No exception reached the top of the script, so there are no locals.",
        )
    is_oom, notes = None, [MEANINGS.get(death.name)]
    if death.status == -signal.SIGKILL:
        is_oom, why = state.memory.explain_kill()
        notes = [why, "SIGKILL leaves no stacks."]
    if state.has_ended:
        notes.append("The script's last line had already run.")
    return Failure(
        kind="signal",
        type=death.name,
        message=(signal.strsignal(-death.status) or death.name).partition(":")[0],
        out_of_memory=is_oom,
        note=" ".join(filter(None, notes)) or None,
    )


def _user_frame(stacks: list[Stack]) -> Frame | None:
    """The innermost of the user's: in the thread that got the signal, else in the main one."""
    # faulthandler lists the main thread last.
    in_order = [*(stack for stack in stacks if stack.current), *reversed(stacks)]
    frames = (frame for stack in in_order for frame in reversed(stack.frames))
    return next((frame for frame in frames if frame.user), None)


def _stacks_text(stacks: list[Stack]) -> str:
    lines = []
    for stack in stacks:
        kind = "Current thread" if stack.current else "Thread"
        name = f" [{one_line(stack.name)}]" if stack.name else ""
        lines.append(f"{kind} {stack.thread}{name} (most recent call last):")
        lines += [*frame_lines(stack.frames), ""]
    return "".join(f"{line}\n" for line in lines)
