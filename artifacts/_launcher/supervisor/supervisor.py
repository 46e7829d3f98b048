"""Watches the script from outside, and writes its bundle when it cannot. POSIX only.

This process never imports torch.
"""

from __future__ import annotations

import os
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from ..._containment import contained, say
from ..._export.plan import Plan
from ..._host import interrupts
from ..._process.channel import Channel
from ..._process.heartbeat import Heartbeat, anonymous_file
from ..._process.link import DUMP_SIGNAL
from ..._process.messages import OutputReply, OutputRequest
from ..._process.standard_streams import fill_closed_streams
from ..command import launcher_command
from . import child_processes
from .forwarding import Forwarder
from .hang_clock import HangClock
from .inbox import Inbox
from .script_output import ScriptOutput
from .script_state import ScriptState, StepHistory

_TICK_SECONDS = 0.1
_DUMP_SECONDS = 3.0
_SECONDS_TO_OBEY_SIGTERM = 5.0
_SECONDS_BETWEEN_CENSUSES = 5.0
_MOST_STACK_BYTES = 2**21
_FLUSH_FAILED = 120  # Python's status when stdout is a closed pipe at exit.


class Supervisor:
    def __init__(self, plan: Plan, hang_timeout: float | None, *, keeps_stdout: bool) -> None:
        self._plan = plan
        self._hang_timeout = hang_timeout
        self._output = ScriptOutput(
            fill_closed_streams(), sees_every_write=bool(hang_timeout), keeps_stdout=keeps_stdout
        )
        heartbeat = Heartbeat.create()
        self._state = ScriptState(heartbeat, StepHistory(heartbeat))
        self._stacks = anonymous_file()
        self._inbox = Inbox()
        # What a shell started before it became us, as with `exec`, is not the script's.
        self._strangers = child_processes.descendants(os.getpid())
        child_processes.adopt_orphans()
        self._channel, self._script = self._start()
        self._process = psutil.Process(self._script.pid)
        self._forwarder = Forwarder(
            self._inbox, self._script.pid, plan.command or [], self._output.copy_window_size
        )
        self._inbox.open()
        self._output.start()
        self._descendants: list[psutil.Process] = []
        self._hang_stacks = ""
        self._woke = time.time()
        self._end_time: float | None = None
        # The signal by which the script is stopped, and when we saw that.
        self._stop: tuple[int, float] | None = None

    def _start(self) -> tuple[Channel, subprocess.Popen[bytes]]:
        ours, theirs = socket.socketpair()
        descriptors = {
            "heartbeat": self._state.heartbeat.descriptor,
            "stacks": self._stacks,
            "channel": theirs.fileno(),
            "discarded": self._output.discarded.descriptor,
        }
        for descriptor in descriptors.values():
            os.set_inheritable(descriptor, True)
        link = {
            **descriptors,
            "standing_process": self._state.standing_process,
            "unreadable": self._output.unreadable,
            "watches_for_hangs": self._hang_timeout is not None,
        }
        with theirs:
            script = subprocess.Popen(
                launcher_command(self._plan, link),
                stdout=self._output.sinks.get(1),
                stderr=self._output.sinks.get(2),
                # Descriptors that we were given, as by `--data <(zcat data.gz)`, are the script's.
                close_fds=False,
                preexec_fn=self._inbox.as_inherited,
            )
        return Channel(ours.detach()), script

    def run(self) -> int:
        """Returns the script's status; minus the signal's number if it died of one."""
        self._watch()
        status = self._script.wait()
        self._forwarder.dismiss_watcher()
        hear_keyboard = self._inbox.close()
        with suppress(KeyboardInterrupt), interrupts.held():
            hear_keyboard()
            self._read_messages()
            self._state.forget_old_export()
            self._state.catch_up()
            exited_abruptly = status > 0 and not self._state.has_ended
            if status < 0 or exited_abruptly or self._state.is_hung:
                child_processes.end_all(self._descendants, spared=self._strangers)
            with suppress(KeyboardInterrupt):  # A pager may never take the rest.
                self._output.finish()
            if self._needs_bundle(status):
                with contained(lambda reason: say(f"artifacts: the export failed: {reason}")):
                    self._write_bundle(status)
        return status

    def _watch(self) -> None:
        clock = HangClock(self._process, self._state, self._output)
        last_census = time.monotonic()
        while self._wait_a_tick():
            now = time.monotonic()
            # Without adoption, only children that were seen in time can be found later.
            if sys.platform != "linux" and now - last_census > _SECONDS_BETWEEN_CENSUSES:
                self._descendants, last_census = child_processes.descendants(self._script.pid), now
            self._follow_a_stop()
            if self._hang_timeout is not None and (idle := clock.tick()) >= self._hang_timeout:
                self._end_time = time.time() - idle
                self._stop_hung_script()
                return

    def _follow_a_stop(self) -> None:
        """Only after a tick, in which its last output goes out and a SIGCONT may reach it."""
        if self._stop is None or time.monotonic() - self._stop[1] < _TICK_SECONDS:
            return
        # A script that was stopped without the rest of the job counts as hung.
        if self._hang_timeout is None or self._forwarder.was_told_to_stop:
            self._forwarder.stop_with_script(self._stop[0])
            self._stop = (self._stop[0], time.monotonic())

    def _wait_a_tick(self) -> bool:
        """Serve the script for a moment. Returns whether it is still running."""
        sources = [self._inbox.wakeup]
        if not self._channel.is_closed:
            sources.append(self._channel.connection.fileno())
        select.select(sources, [], [], _TICK_SECONDS)
        self._woke = time.time()
        self._forwarder.pass_on()
        self._read_messages()
        with contained():
            self._output.catch_up()
            self._state.catch_up()
            self._state.memory.sample(self._process, self._state.heartbeat.step)
        self._hear_of_children()
        return self._script.returncode is None

    def _hear_of_children(self) -> None:
        """The script, and the orphans that we adopted, which would pile up as zombies."""
        with suppress(ChildProcessError):
            while (news := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = news
                if pid != self._script.pid:
                    continue
                self._stop = None
                if os.WIFSTOPPED(status):
                    self._stop = (os.WSTOPSIG(status), time.monotonic())
                elif not os.WIFCONTINUED(status):
                    self._script.returncode = os.waitstatus_to_exitcode(status)
                    self._end_time = self._end_time or self._woke

    def _read_messages(self) -> None:
        while (message := self._channel.receive(wait=False)) is not None:
            if not isinstance(message, OutputRequest):
                self._state.read(message)
                continue
            output, truncated = self._output.read_tail()
            with suppress(OSError):
                self._channel.send(OutputReply(output.decode("latin-1"), truncated))

    def _stop_hung_script(self) -> None:
        self._output.say(
            f"artifacts: no progress for {self._hang_timeout:g} s; stopping the script"
        )
        self._descendants = child_processes.descendants(self._script.pid)
        self._state.is_hung = True
        self._hang_stacks = self._dump_stacks()
        self._script.terminate()
        patience = _SECONDS_TO_OBEY_SIGTERM
        while patience > 0 and self._script.returncode is None:
            started = time.monotonic()
            self._wait_a_tick()
            if not self._state.is_exporting:
                patience -= time.monotonic() - started
        self._script.kill()

    def _dump_stacks(self) -> str:
        if DUMP_SIGNAL is None:
            return ""
        self._script.send_signal(DUMP_SIGNAL)
        deadline = time.monotonic() + _DUMP_SECONDS
        dump, previous = "", None
        while (not dump or dump != previous) and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)
            previous, dump = dump, self._read_stacks()
        return dump

    def _read_stacks(self) -> str:
        start = max(0, os.fstat(self._stacks).st_size - _MOST_STACK_BYTES)
        return os.pread(self._stacks, _MOST_STACK_BYTES, start).decode("utf-8", "replace")

    def _needs_bundle(self, status: int) -> bool:
        state = self._state
        if state.unfinished is not None:
            return True
        if not state.has_started or state.is_settled:
            return False
        if state.is_hung:
            return True
        if status == 0:
            return self._plan.options.always and not state.has_ended
        if status == -signal.SIGPIPE or (status == _FLUSH_FAILED and state.has_ended):
            return False
        was_told_to = status > 0 or -status in (signal.SIGTERM, signal.SIGINT)
        return not (was_told_to and state.has_just_exported_failure)

    def _write_bundle(self, status: int) -> None:
        # Late, since a healthy run never needs the sections, the storage or the views.
        from .death import Death
        from .postmortem import write_postmortem

        death = Death(
            status=status,
            hang_seconds=self._hang_timeout if self._state.is_hung else None,
            stacks=self._hang_stacks or self._read_stacks(),
            output=self._output.read_tail(),
            time=self._end_time or time.time(),
        )
        write_postmortem(self._plan, self._state, death)


def exit_like(status: int) -> int:
    """Die of the signal that the script died of, so that shells and schedulers see the same."""
    if status >= 0:
        return status
    # A core dump of ours could replace the script's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    os.kill(os.getpid(), -status)
    return 128 - status  # The first process of a container is immune.
