"""What the supervisor knows about the script, from its heartbeat and its messages."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..._host.memory_limits import Counters
from ..._process.heartbeat import Heartbeat
from ..._recorder.history import History, is_bad
from .memory import MemoryRecord


class StepRecord:
    """The heartbeat's rows in the form of data/steps.json, in bounded memory."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._seen = 0
        self._history = History()
        self._first_bad: dict[str, Any] | None = None

    def catch_up(self) -> None:
        rows, self._seen = self._heartbeat.rows_since(self._seen)
        for row in rows:
            self._history.add(row)
            self._note_if_bad(row)

    def _note_if_bad(self, row: dict[str, Any]) -> None:
        # Only the loss: non-finite gradients are normal under a GradScaler.
        if self._first_bad is None and is_bad(row["loss"]):
            self._first_bad = {"step": row["step"], "what": "loss"}

    def data(self) -> dict[str, Any]:
        return {
            "completed": self._heartbeat.step,
            "recent": list(self._history.recent),
            "history": self._history.curve(),
            "first_bad": self._first_bad,
        }


@dataclass
class ScriptState:
    heartbeat: Heartbeat
    steps: StepRecord
    memory: MemoryRecord = field(default_factory=lambda: MemoryRecord(Counters()))
    has_started: bool = False
    # The script's own code has returned or raised.
    has_ended: bool = False
    # The launcher has dealt with a failure, and wants no other bundle.
    is_settled: bool = False
    is_exporting: bool = False
    is_hung: bool = False
    # The "exporting" message of a bundle that is not finished.
    unfinished: dict[str, Any] | None = None
    # The outline of the error that ended the script.
    last_error: dict[str, Any] | None = None
    beats_at_last_failure: int | None = None
    user_files: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def read(self, message: dict[str, Any]) -> None:
        event = message.pop("event")
        if event == "ready":
            self.has_started = True
        elif event == "process":
            self.user_files += message.pop("files")
            self.facts.update(message)
        elif event == "exporting":
            self.is_exporting, self.unfinished = True, message
        elif event == "exported":
            self.is_exporting = False
            # What a hung script exports as it is stopped lacks only the real failure.
            if not message["gave_up"] and not (self.is_hung and message["failed"]):
                self.unfinished = None
            if message["failed"]:
                self.beats_at_last_failure = message["beats"]
        elif event == "ended":
            self.has_ended, self.is_settled = True, message["settled"]
            self.last_error = message.get("error")

    def forget_old_export(self) -> None:
        """An export that gave up before the script trained on is not about its end."""
        if not self.is_exporting and not self.has_just_exported_failure:
            self.unfinished = None

    @property
    def has_just_exported_failure(self) -> bool:
        """Whether the script has called no module since it exported an error."""
        return self.beats_at_last_failure == self.heartbeat.beats
