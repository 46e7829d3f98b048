"""data/failure.json"""

from __future__ import annotations

from dataclasses import dataclass, field

from .fields import SectionRecord
from .values import ValueSummary


@dataclass
class SourceContext:
    first_line: int = 1
    lines: list[str] = field(default_factory=list)

    def at(self, line: int | None) -> str:
        return dict(enumerate(self.lines, self.first_line)).get(line or 0, "")


@dataclass
class Frame:
    file: str = ""
    line: int | None = None
    function: str = ""
    user: bool = False
    context: SourceContext | None = None
    locals: list[ValueSummary] = field(default_factory=list)
    module: str | None = None
    repeated: int = 0
    # Frames after this one, and locals, that the export left out.
    omitted: int = 0
    locals_omitted: int = 0


@dataclass
class Error:
    type: str = ""
    message: str = ""
    notes: list[str] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    cause: Error | None = None
    context: Error | None = None
    children: list[Error] = field(default_factory=list)
    children_omitted: int = 0


@dataclass
class Stack:
    thread: str = ""
    current: bool = False
    frames: list[Frame] = field(default_factory=list)


@dataclass
class Failure(SectionRecord):
    section = "failure"

    kind: str = "exception"
    type: str = ""
    message: str = ""
    file: str | None = None
    line: int | None = None
    function: str | None = None
    step: int | None = None
    exit_code: int | None = None
    module: str | None = None
    module_type: str | None = None
    module_inputs: list[ValueSummary] = field(default_factory=list)
    exception: Error | None = None
    stacks: list[Stack] = field(default_factory=list)
    note: str | None = None
