"""What the script and its supervisor say to each other."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, get_args

from .._containment import Fault
from .._host.touched.inputs import Input
from .._records.start import Point, Start

# No environment variable can have this name.
_TAG = "=type"


@dataclass
class ErrorOutline:
    """Enough for the supervisor to name an error, if the script dies before it is on disk."""

    type: str
    message: str
    # File, line and function, outermost first.
    frames: list[tuple[str, int, str]]


@dataclass
class Ready:
    """The script's first line is about to run."""


@dataclass
class StartNoted:
    start: Start | None


@dataclass
class ProcessInfo:
    # The user's files that were imported since the last such message.
    new_files: list[str] = field(default_factory=list)
    script: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    redact: list[str] = field(default_factory=list)
    # The file of each outermost module that the run has imported.
    modules: dict[str, str] = field(default_factory=dict)
    reads_by_folder: dict[str, int] = field(default_factory=dict)


@dataclass
class SettingsMade:
    # The fields of a `Settings`, as JSON text.
    settings: str


@dataclass
class TrainingInfo:
    """What can be told only once the script has called into torch."""

    # In torch's default process group.
    rank: int | None
    world_size: int | None
    torch_flags: dict[str, Any]
    torch_threads: dict[str, int]
    # The one that was given. As JSON text, since its keys are the user's.
    config: str | None

    @property
    def seat(self) -> tuple[int, int | None] | None:
        return None if self.rank is None else (self.rank, self.world_size)


@dataclass
class ExportBegan:
    path: str
    error: ErrorOutline | None


@dataclass
class ExportEnded:
    is_of_a_failure: bool
    gave_up: bool
    beats: int


@dataclass
class FaultNoted:
    fault: Fault


@dataclass
class CheckFound:
    # The fields of a `Finding`.
    finding: dict[str, Any]


@dataclass
class ScriptEnded:
    # The launcher has dealt with a failure, and wants no other bundle.
    is_settled: bool
    error: ErrorOutline | None = None


@dataclass
class OutputRequest:
    """The script's export asks for its own output, which the supervisor keeps."""


@dataclass
class OutputReply:
    # The bytes, as Latin-1.
    text: str
    truncated: bool


Message = (
    Ready
    | StartNoted
    | ProcessInfo
    | TrainingInfo
    | SettingsMade
    | Input
    | ExportBegan
    | ExportEnded
    | FaultNoted
    | CheckFound
    | ScriptEnded
    | OutputRequest
    | OutputReply
)
# Every dataclass that may be in a message. The converter of records is too slow to import here.
_TYPES = {kind.__name__: kind for kind in (*get_args(Message), ErrorOutline, Start, Point)}


def encode(message: Message) -> bytes:
    return json.dumps(message, default=_tagged).encode()


def decode(line: bytes) -> Message:
    message: Message = json.loads(line, object_hook=_untagged)
    return message


def _tagged(part: Any) -> dict[str, Any]:
    values = {entry.name: getattr(part, entry.name) for entry in fields(part)}
    return {_TAG: type(part).__name__, **values}


def _untagged(values: dict[str, Any]) -> Any:
    return _TYPES[values.pop(_TAG)](**values) if _TAG in values else values
