"""data/failure.json"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .fields import KeepsGivenKeys, SectionRecord, sparse
from .values import ValueSummary

FailureKind = Literal["exception", "exit", "signal", "hang"]
StepSource = Literal["recorder", "optimizer"]


@dataclass
class SourceContext:
    first_line: int = 1
    lines: list[str] = field(default_factory=list)

    def at(self, line: int | None) -> str:
        return dict(enumerate(self.lines, self.first_line)).get(line or 0, "")


@dataclass(kw_only=True)
class Frame(KeepsGivenKeys):
    file: str = ""
    line: int | None = None
    function: str = ""
    user: bool = False
    locals: list[ValueSummary] = field(default_factory=list)
    # The name of the model's part whose method this is.
    module: str | None = None
    repeated: int = 0
    context: SourceContext | None = None
    changed_since_import: bool = sparse(False)
    # How many frames after this one the export left out.
    omitted: int = sparse(0)
    # None if the locals were not read at all.
    locals_omitted: int | None = sparse(None)

    @property
    def code(self) -> str:
        return self.context.at(self.line).strip() if self.context else ""


@dataclass(kw_only=True)
class Error:
    type: str = ""
    # The Python module that defines the type.
    module: str = ""
    message: str = ""
    notes: list[str] = field(default_factory=list)
    # Outermost first.
    frames: list[Frame] = field(default_factory=list)
    cause: Error | None = None
    context: Error | None = None
    children: list[Error] = field(default_factory=list)
    children_omitted: int = 0


@dataclass(kw_only=True)
class FirstError:
    """The error behind those that wrap it."""

    type: str = ""
    message: str = ""
    # The innermost line of the user's own code.
    file: str | None = None
    line: int | None = None
    function: str | None = None
    # Where it was raised, if only its text got here, as in "DataLoader worker process 0".
    worker: str | None = None
    # The text of a worker's line, which is in no frame.
    code: str = sparse("")


@dataclass
class Stack:
    # Its number, as faulthandler prints it.
    thread: str = ""
    current: bool = False
    frames: list[Frame] = field(default_factory=list)
    # As `threading` has it.
    name: str | None = sparse(None)


@dataclass(kw_only=True)
class Failure(SectionRecord):
    section = "failure"

    kind: FailureKind = "exception"
    type: str = ""
    message: str = ""
    # The innermost line of the user's own code.
    file: str | None = None
    line: int | None = None
    function: str | None = None
    step: int | None = None
    step_source: StepSource | None = None
    exit_code: int | None = None
    # The innermost call to a module.
    module: str | None = None
    module_type: str | None = None
    module_inputs: list[ValueSummary] = field(default_factory=list)
    # A failure has an exception, or the stacks of a script that died without one.
    exception: Error | None = None
    stacks: list[Stack] = field(default_factory=list)
    # The name of the thread that raised the exception, unless that is the main one.
    thread: str | None = sparse(None)
    # Set if the error above only wraps another.
    first: FirstError | None = sparse(None)
    # Of a SIGKILL: whether the kernel's out-of-memory killer is the likely sender.
    out_of_memory: bool | None = sparse(None)
    # Of a hang: the time without progress after which the script was stopped.
    hang_seconds: float | None = sparse(None)
    note: str | None = None
