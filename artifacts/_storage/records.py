"""The parts of a bundle's JSON that the views and the diff read. Every field has a default."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class SectionStatus:
    status: str = "ok"
    reason: str | None = None
    seconds: float | None = None


@dataclass
class FileEntry:
    size: int = 0
    tensor_data: bool = False
    omitted: bool = False


@dataclass
class Redaction:
    kind: str = ""
    count: int = 0


@dataclass
class Value:
    """The summary of a local variable or an input."""

    name: str = ""
    type: str = ""
    text: str = ""
    nan: int = 0
    inf: int = 0
    items: list[Value] = field(default_factory=list)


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
    locals: list[Value] = field(default_factory=list)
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
class Failure:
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
    module_inputs: list[Value] = field(default_factory=list)
    exception: Error | None = None
    stacks: list[Stack] = field(default_factory=list)
    note: str | None = None


@dataclass
class Finding:
    id: str = ""
    severity: str = "warning"
    module: str | None = None
    summary: str = ""
    evidence: list[str] = field(default_factory=list)
    hint: str = ""


@dataclass
class SourceFile:
    path: str = ""
    stored: str | None = None
    reason: str | None = None
    changed_since_import: bool = False


@dataclass
class AddedSource:
    name: str = ""
    available: bool = True
    reason: str | None = None


@dataclass
class Source:
    files: list[SourceFile] = field(default_factory=list)
    added: list[AddedSource] = field(default_factory=list)


@dataclass
class Git:
    commit: str | None = None
    branch: str | None = None
    is_dirty: bool = False
    remotes: dict[str, str] = field(default_factory=dict)
    untracked: list[str] = field(default_factory=list)
    patch_truncated: bool = False


@dataclass
class Module:
    path: str = ""
    type: str = ""
    extra: str = ""
    total_parameters: int = 0


@dataclass
class Model:
    name: str = ""
    type: str = ""
    modules: list[Module] = field(default_factory=list)


@dataclass
class Models:
    models: list[Model] = field(default_factory=list)


@dataclass
class Gradient:
    min: float | None = None
    max: float | None = None
    nan: int = 0
    inf: int = 0


@dataclass
class Parameter:
    name: str = ""
    shape: list[Any] | None = None
    dtype: str = ""
    device: str = ""
    status: list[str] = field(default_factory=list)
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    nan: int = 0
    inf: int = 0
    tied_to: str | None = None
    grad: Gradient | None = None


@dataclass
class AddedStatus:
    name: str = ""
    status: str = ""


@dataclass
class ParameterGroup:
    settings: dict[str, Any] = field(default_factory=dict)
    parameters: list[str] = field(default_factory=list)
    foreign: int = 0


@dataclass
class Optimizer:
    type: str = ""
    groups: list[ParameterGroup] = field(default_factory=list)


@dataclass
class Parameters:
    parameters: list[Parameter] = field(default_factory=list)
    added: list[AddedStatus] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)


@dataclass
class Graph:
    name: str = ""
    kind: str = ""
    file: str | None = None
    reason: str | None = None


@dataclass
class Graphs:
    graphs: list[Graph] = field(default_factory=list)


@dataclass
class Config:
    config: Any = None
    hash: str | None = None
    source: str | None = None


@dataclass
class Package:
    name: str = ""
    version: str = ""
    origin: str | None = None
    editable: bool = False


@dataclass
class Packages:
    packages: list[Package] = field(default_factory=list)


@dataclass
class Metric:
    name: str = ""
    value: Any = None
    step: Any = None


@dataclass
class Target:
    name: str = ""
    value: Any = None
    at_least: float | None = None
    at_most: float | None = None
    passed: bool = False


@dataclass
class Metrics:
    metrics: list[Metric] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    context: dict[str, Any] = field(default_factory=dict)


@dataclass
class Attachment:
    name: str = ""
    stored: str | None = None
    reason: str | None = None


@dataclass
class Attachments:
    files: list[Attachment] = field(default_factory=list)


@dataclass
class StepInput:
    name: str = ""
    shape: list[Any] | None = None
    dtype: str = ""


@dataclass
class Step:
    step: int = 0
    loss: float | None = None
    grad_norm: float | None = None
    lr: float | None = None
    inputs: list[StepInput] = field(default_factory=list)


@dataclass
class BadStep:
    step: int = 0
    what: str = ""


@dataclass
class MemorySample:
    step: int | None = None
    rss: float | None = None


@dataclass
class Steps:
    completed: int | None = None
    recent: list[Step] = field(default_factory=list)
    history: list[Step] = field(default_factory=list)
    first_bad: BadStep | None = None
    memory: list[MemorySample] = field(default_factory=list)


@dataclass
class Replay:
    verdict: str = "unavailable"
    reason: str | None = None
    scope: str | None = None
    note: str | None = None
