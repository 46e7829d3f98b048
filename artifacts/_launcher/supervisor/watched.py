"""The supervisor's end of the line to one process: the script, or one that has joined."""

from __future__ import annotations

import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ..._host.rank_variables import MPI, SLURM, TORCH
from ..._host.sites import is_installed
from ..._process.channel import Channel
from ..._process.heartbeat import Heartbeat, anonymous_file
from ..._process.messages import ExportBegan, ExportEnded, OutputReply, OutputRequest
from .death import Death
from .script_output import ScriptOutput
from .script_state import ScriptState, StepHistory

_MOST_STACK_BYTES = 2**21
_FLUSH_FAILED = 120  # Python's status when stdout is a closed pipe at exit.


class Watched:
    def __init__(self, output: ScriptOutput, standing_process: int) -> None:
        heartbeat = Heartbeat.create()
        self.state = ScriptState(heartbeat, StepHistory(heartbeat), standing_process)
        self._output = output
        self._stacks = anonymous_file()
        ours, self._theirs = socket.socketpair()
        self.channel = Channel(ours.detach())
        self.process: psutil.Process | None = None
        self.hang_stacks = ""
        self.end_time: float | None = None
        self.bundles: list[Path] = []
        # Watched processes above this one, and whether there was one below.
        self.ancestors: list[Watched] = []
        self.has_had_children = False
        self.has_exported_child = False
        # Its count of beats when a process below it failed.
        self._beats_at_failed_child: int | None = None
        self.is_spawned = False

    @property
    def descriptors(self) -> dict[str, int]:
        """For `link.connect`, in the order in which a joining process expects them."""
        return {
            "heartbeat": self.state.heartbeat.descriptor,
            "stacks": self._stacks,
            "channel": self._theirs.fileno(),
            "discarded": self._output.discarded.descriptor,
        }

    def handed_over(self) -> None:
        self._theirs.close()

    def close(self) -> None:
        """The heartbeat stays readable."""
        self._theirs.close()
        self.channel.connection.close()
        for descriptor in (self._stacks, self.state.heartbeat.descriptor):
            os.close(descriptor)

    @property
    def has_trained(self) -> bool:
        return bool(self.state.heartbeat.beats)

    @property
    def is_rank(self) -> bool:
        """A launcher may have a rank's variables too, as torchrun has under srun."""
        if self.is_spawned or (self.state.training and self.state.training.seat):
            return True
        variables = self.state.process.variables
        return not self.has_had_children and any(
            launcher.rank in variables for launcher in (TORCH, MPI, SLURM)
        )

    @property
    def is_a_bystander(self) -> bool:
        """A launcher or a library's helper, whose end says nothing about the run."""
        if self.is_rank or self.has_trained:
            return False
        script = self.state.process.script
        is_users = script is not None and not is_installed(script)
        is_the_job = not self.ancestors and not self.has_had_children
        return self.has_failed_child or not (is_users or (is_the_job and not self.state.has_ended))

    @property
    def has_failed_child(self) -> bool:
        """And has not trained on since."""
        return self._beats_at_failed_child == self.state.heartbeat.beats

    def note_failure(self) -> None:
        for ancestor in self.ancestors:
            ancestor._beats_at_failed_child = ancestor.state.heartbeat.beats

    def read_messages(self) -> None:
        while (message := self.channel.receive(wait=False)) is not None:
            if isinstance(message, OutputRequest):
                output, truncated = self._output.read_tail()
                with suppress(OSError):
                    self.channel.send(OutputReply(output.decode("latin-1"), truncated))
                continue
            self.state.read(message)
            if isinstance(message, ExportBegan):
                self.bundles.append(Path(message.path))
                if message.error is not None:
                    self.note_failure()
            elif isinstance(message, ExportEnded):
                for ancestor in self.ancestors:
                    ancestor.has_exported_child = True

    def sample(self) -> None:
        self.state.catch_up()
        if self.process is not None:
            self.state.memory.sample(self.process, self.state.heartbeat.step)

    def send_signal(self, number: int) -> None:
        if self.process is not None:
            with suppress(psutil.Error):
                self.process.send_signal(number)

    def read_stacks(self) -> str:
        start = max(0, os.fstat(self._stacks).st_size - _MOST_STACK_BYTES)
        return os.pread(self._stacks, _MOST_STACK_BYTES, start).decode("utf-8", "replace")

    def hear_last_words(self) -> None:
        self.read_messages()
        self.state.forget_old_export()
        self.state.catch_up()

    def needs_bundle(self, status: int | None, *, always: bool) -> bool:
        state = self.state
        if state.unfinished is not None:
            return True
        if not state.has_started or state.is_settled:
            return False
        if state.is_hung:
            return True
        if status is None:
            return not state.has_ended and not state.has_just_exported_failure
        if status == 0:
            return always and not state.has_ended
        if status == -signal.SIGPIPE or (status == _FLUSH_FAILED and state.has_ended):
            return False
        was_told_to = status > 0 or -status in (signal.SIGTERM, signal.SIGINT)
        return not (was_told_to and state.has_just_exported_failure)

    def death(self, status: int | None, hang_timeout: float | None) -> Death:
        return Death(
            status=-signal.SIGKILL if status is None else status,
            is_status_known=status is not None,
            hang_seconds=hang_timeout if self.state.is_hung else None,
            stacks=self.hang_stacks or self.read_stacks(),
            output=self._output.read_tail(),
            time=self.end_time or time.time(),
        )
