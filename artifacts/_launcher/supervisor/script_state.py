"""What the supervisor knows about the script, from its heartbeat and its messages."""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass, field

from ..._containment import Fault
from ..._host.memory_limits import Counters
from ..._host.sites import adopt_script
from ..._host.touched.inputs import Input
from ..._process.heartbeat import Heartbeat
from ..._process.made_settings import Settings
from ..._process.messages import (
    CheckFound,
    ErrorOutline,
    ExportBegan,
    ExportEnded,
    FaultNoted,
    Message,
    ProcessInfo,
    Ready,
    ScriptEnded,
    SettingsMade,
    StartNoted,
    TrainingInfo,
)
from ..._recorder.history import History, is_bad
from ..._records.start import Start
from ..._values import jsonform
from .memory import MemoryHistory

# After this many finite losses, a bad one was a skipped batch's or a discarded trial's.
_ROWS_TO_RECOVER = 16


class StepHistory:
    """The heartbeat's rows over the whole run, in bounded memory."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._seen = self._healthy_rows = 0
        self.history = History()
        self.first_bad_step: int | None = None

    def catch_up(self) -> None:
        rows, self._seen = self._heartbeat.rows_since(self._seen)
        for row in rows:
            self.history.add(row)
            # Only the loss: non-finite gradients are normal under a GradScaler.
            self._healthy_rows = 0 if is_bad(row["loss"]) else self._healthy_rows + 1
            if self._healthy_rows >= _ROWS_TO_RECOVER:
                self.first_bad_step = None
            elif self.first_bad_step is None and not self._healthy_rows:
                self.first_bad_step = row["step"]


@dataclass
class ScriptState:
    heartbeat: Heartbeat
    steps: StepHistory
    # The pid that stands for this run of the script, here and in its own exports.
    standing_process: int = field(default_factory=os.getpid)
    memory: MemoryHistory = field(default_factory=lambda: MemoryHistory(Counters()))
    started: float = field(default_factory=time.time)
    has_started: bool = False
    # The script's own code has returned or raised.
    has_ended: bool = False
    # The launcher has dealt with a failure, and wants no other bundle.
    is_settled: bool = False
    is_exporting: bool = False
    is_hung: bool = False
    # The export of a bundle that is not finished.
    unfinished: ExportBegan | None = None
    # The error that ended the script.
    last_error: ErrorOutline | None = None
    beats_at_last_failure: int | None = None
    user_files: list[str] = field(default_factory=list)
    # Ours, in the script's process, since its last finished bundle.
    faults: list[Fault] = field(default_factory=list)
    checks_found: list[CheckFound] = field(default_factory=list)
    # The latest word of each kind.
    process: ProcessInfo = field(default_factory=ProcessInfo)
    training: TrainingInfo | None = None
    start: Start | None = None
    # By their keys and paths.
    settings: dict[str, Settings] = field(default_factory=dict)
    inputs: dict[str, Input] = field(default_factory=dict)

    def read(self, message: Message) -> None:
        match message:
            case Ready():
                self.has_started = True
            case StartNoted():
                self.start = message.start
            case ProcessInfo():
                self.user_files += message.new_files
                self.process = message
                if message.script:
                    adopt_script(message.script)
            case SettingsMade():
                settings = Settings(**jsonform.decode(json.loads(message.settings)))
                self.settings[settings.key] = settings
            case Input():
                self.inputs[message.path] = message
            case TrainingInfo():
                self.training = message
            case ExportBegan():
                self.is_exporting, self.unfinished = True, message
            case ExportEnded():
                self._end_export(message)
            case FaultNoted():
                self.faults.append(message.fault)
            case CheckFound():
                self.checks_found.append(message)
            case ScriptEnded():
                self.has_ended, self.is_settled = True, message.is_settled
                self.last_error = message.error

    def catch_up(self) -> None:
        """Read the heartbeat: at every tick, and once more after the script's end."""
        self.steps.catch_up()

    def _end_export(self, ended: ExportEnded) -> None:
        self.is_exporting = False
        if not ended.gave_up:
            self.faults.clear()
        # What a hung script exports as it is stopped lacks only the real failure.
        if not ended.gave_up and not (self.is_hung and ended.is_of_a_failure):
            self.unfinished = None
        if ended.is_of_a_failure:
            self.beats_at_last_failure = ended.beats

    def forget_old_export(self) -> None:
        """An export that gave up before the script trained on is not about its end."""
        if not self.is_exporting and not self.has_just_exported_failure:
            self.unfinished = None

    @property
    def has_just_exported_failure(self) -> bool:
        """Whether the script has called no module since it exported an error."""
        return self.beats_at_last_failure == self.heartbeat.beats
