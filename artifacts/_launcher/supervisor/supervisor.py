"""Watches a script or command from outside, and writes the bundles that dead processes cannot.

POSIX only. This process never imports torch.
"""

from __future__ import annotations

import os
import resource
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from ..._containment import contained, say, silenced
from ..._export.plan import Plan
from ..._host import interrupts
from ..._process.link import DUMP_SIGNAL
from ..._process.standard_streams import fill_closed_streams
from ..._values.text import printable
from ..command import Launch, start_process
from ..handing_down import Settings
from . import child_processes, unwatched
from .descendants import STOPS, Descendants
from .early_finishers import Siblings, has_finished_unrecorded
from .forwarding import Forwarder
from .hang_clock import HangClock
from .inbox import Inbox
from .obituaries import Obituary
from .script_output import ScriptOutput
from .watched import Watched

_TICK_SECONDS = 0.1
_DUMP_SECONDS = 3.0
_SECONDS_TO_OBEY_SIGTERM = 5.0
_SECONDS_BETWEEN_CENSUSES = 5.0
# For ranks that outlive the script to notice its end, and then for their exports.
_SECONDS_TO_FOLLOW, _SECONDS_TO_EXPORT = 3.0, 120.0
_NOBODY_WAS_WATCHED = "no Python process that we watch raised an error"


class Supervisor:
    def __init__(
        self, plan: Plan, hang_timeout: float | None, launch: Launch, *, is_rerun: bool
    ) -> None:
        self._plan, self._hang_timeout, self._is_rerun = plan, hang_timeout, is_rerun
        self._output = ScriptOutput(
            fill_closed_streams(),
            sees_every_write=bool(hang_timeout) or launch.is_program,
            keeps_stdout=is_rerun,
        )
        self._inbox = Inbox()
        # What a shell started before it became us, as with `exec`, is not the script's.
        self._strangers = child_processes.descendants(os.getpid())
        child_processes.adopt_orphans()
        self._below = Descendants(plan, self._output, hang_timeout)
        # A program that is a Python joins as any other process does.
        self._script = None if launch.is_program else Watched(self._output, os.getpid())
        self._below.script = self._script
        self._siblings = Siblings()
        self._child = self._start(launch)
        self._process = psutil.Process(self._child.pid)
        if self._script is not None:
            self._script.process = self._process
        self._forwarder = Forwarder(
            self._inbox, self._child.pid, plan.command or [], self._output.copy_window_size
        )
        self._inbox.open()
        self._output.start()
        self._descendants: list[psutil.Process] = []
        self._is_hung = False
        self._woke = self._sampled = time.time()
        # The signal by which the script is stopped, and when we saw that.
        self._stop: tuple[int, float] | None = None

    def _start(self, launch: Launch) -> subprocess.Popen[bytes]:
        link = None
        if self._script is not None:
            for descriptor in self._script.descriptors.values():
                os.set_inheritable(descriptor, True)
            link = {
                **self._script.descriptors,
                "standing_process": self._script.state.standing_process,
                "unreadable": self._output.unreadable,
                "watches_for_hangs": self._hang_timeout is not None,
            }
        child = start_process(
            Settings(self._plan, self._below.address),
            launch,
            link,
            stdout=self._output.sinks.get(1),
            stderr=self._output.sinks.get(2),
            # Descriptors that we were given, as by `--data <(zcat data.gz)`, are the script's.
            close_fds=False,
            preexec_fn=self._inbox.as_inherited,
        )
        if self._script is not None:
            self._script.handed_over()
        return child

    @property
    def _everyone(self) -> list[Watched]:
        is_alive = self._script and self._script.process and self._child.returncode is None
        return [*filter(None, [self._script if is_alive else None]), *self._below.alive]

    def run(self) -> int:
        """Returns the script's status; minus the signal's number if it died of one."""
        self._watch()
        status = self._child.wait()
        self._below.collected(self._child.pid, status)
        self._forwarder.dismiss_watcher()
        hear_keyboard = self._inbox.close()
        with suppress(KeyboardInterrupt), interrupts.held():
            hear_keyboard()
            if self._script is not None:
                self._script.hear_last_words()
            with contained():
                self._note_scripts_end(status)
            with suppress(KeyboardInterrupt), interrupts.allowed():
                self._let_ranks_follow(status)
            self._await_obituaries()
            if self._is_hung or self._has_script_died(status):
                child_processes.end_all(self._descendants, spared=self._strangers)
            self._finish_descendants(status)
            with suppress(KeyboardInterrupt):  # A pager may never take the rest.
                self._output.finish()
            with contained(lambda reason: say(f"artifacts: the export failed: {reason}")):
                self._write_scripts_bundle(status)
            with contained():
                self._close(status)
        self._below.close()
        with suppress(KeyboardInterrupt), contained():
            self._stay_for_siblings(status)
        return self._status_without_us(status)

    def _watch(self) -> None:
        clock = HangClock(self._process, self._output)
        lookout = None if self._script else unwatched.Lookout(self._child.pid)
        last_census, told = time.monotonic(), 0
        while self._wait_a_tick():
            now = time.monotonic()
            # Without adoption, only children that were seen in time can be found later.
            if sys.platform != "linux" and now - last_census > _SECONDS_BETWEEN_CENSUSES:
                self._descendants, last_census = child_processes.descendants(self._child.pid), now
            self._follow_a_stop()
            if lookout and not self._below.has_had_members and lookout.sees_one():
                self._output.say(unwatched.WARNING)
            for path in self._below.obituaries.bundles[told:]:
                self._output.say(printable(f"artifacts: a process has died; wrote {path}"))
                told += 1
            if self._forwarder.was_told_to_end:
                self._below.obituaries.release_ranks()
            if self._hang_timeout is None:
                continue
            if (idle := clock.tick([one.state for one in self._everyone])) >= self._hang_timeout:
                self._stop_hung_run(time.time() - idle)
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
        """Serve everybody for a moment. Returns whether the script or command is still running."""
        is_running = self._child.returncode is None
        sources = self._below.descriptors
        if is_running:
            sources.append(self._inbox.wakeup)
        if self._script is not None and not self._script.channel.is_closed:
            sources.append(self._script.channel.connection.fileno())
        select.select(sources, [], [], _TICK_SECONDS)
        self._woke = time.time()
        if is_running:
            self._forwarder.pass_on()
        if self._script is not None:
            self._script.read_messages()
        with contained():
            self._output.catch_up()
            # With many processes, the messages of one must not have us measure all.
            if not self._below.alive or abs(self._woke - self._sampled) >= _TICK_SECONDS / 2:
                self._sampled = self._woke
                for watched in self._everyone:
                    watched.sample()
        self._hear_of_children()
        with contained():
            self._below.serve(self._woke)
        return self._child.returncode is None

    def _hear_of_children(self) -> None:
        """The script, and the orphans that we adopted, which would pile up as zombies."""
        with suppress(ChildProcessError):
            while (news := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = news
                has_ended = not os.WIFSTOPPED(status) and not os.WIFCONTINUED(status)
                if has_ended:
                    self._below.collected(pid, os.waitstatus_to_exitcode(status))
                if pid != self._child.pid:
                    continue
                self._stop = None
                if os.WIFSTOPPED(status):
                    self._stop = (os.WSTOPSIG(status), time.monotonic())
                elif has_ended:
                    self._child.returncode = os.waitstatus_to_exitcode(status)
                    if self._script is not None:
                        self._script.end_time = self._script.end_time or self._woke

    def _stop_hung_run(self, since: float) -> None:
        self._output.say(
            f"artifacts: no progress for {self._hang_timeout:g} s; stopping the script"
        )
        self._descendants = child_processes.descendants(self._child.pid)
        self._is_hung, everyone = True, self._everyone
        waiting = {ancestor for watched in everyone for ancestor in watched.ancestors}
        hung = [watched for watched in everyone if watched.is_rank or watched.has_trained]
        hung = hung or [watched for watched in everyone if watched not in waiting]
        for watched in everyone:
            watched.end_time, watched.state.is_hung = since, watched in hung
        self._dump_stacks(hung)
        for watched in hung:
            watched.send_signal(signal.SIGTERM)
        if all(watched.process != self._process for watched in hung):
            self._child.terminate()
        patience = _SECONDS_TO_OBEY_SIGTERM
        while patience > 0 and (self._child.returncode is None or self._below.alive):
            started = time.monotonic()
            self._wait_a_tick()
            if not any(watched.state.is_exporting for watched in self._everyone):
                patience -= time.monotonic() - started
        for watched in self._below.alive:
            watched.send_signal(signal.SIGKILL)
        self._child.kill()

    def _dump_stacks(self, hung: list[Watched]) -> None:
        if DUMP_SIGNAL is None:
            return
        for watched in hung:
            watched.send_signal(DUMP_SIGNAL)
        deadline = time.monotonic() + _DUMP_SECONDS
        while hung and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)
            for watched in hung[:]:
                previous, watched.hang_stacks = watched.hang_stacks, watched.read_stacks()
                if previous and previous == watched.hang_stacks:
                    hung = [other for other in hung if other is not watched]

    def _let_ranks_follow(self, status: int) -> None:
        """Those that the script or a shell started may fail just after it, and want their say."""
        idle_until, deadline = (
            time.monotonic() + s for s in (_SECONDS_TO_FOLLOW, _SECONDS_TO_EXPORT)
        )
        while status and time.monotonic() < min(idle_until, deadline):
            if not any(w.is_rank or w.has_trained or w.state.is_hung for w in self._below.alive):
                return
            self._wait_a_tick()
            if any(watched.state.is_exporting for watched in self._below.alive):
                idle_until = time.monotonic() + _SECONDS_TO_FOLLOW

    def _has_script_died(self, status: int) -> bool:
        """A program's children are its own affair, as they are in a shell."""
        if self._script is None or self._script.process is None:
            return False
        return status < 0 or (status > 0 and not self._script.state.has_ended)

    def _finish_descendants(self, status: int) -> None:
        self._below.serve(time.time())
        obituaries = self._below.obituaries
        if status:
            obituaries.release_ranks()
            script = self._script
            is_told = script and (script.bundles or script.needs_bundle(status, always=False))
            if not (is_told or self._below.bundles or obituaries.has_published):
                obituaries.release_one()
        self._await_obituaries()

    def _await_obituaries(self) -> None:
        with suppress(KeyboardInterrupt), interrupts.allowed():
            while self._below.obituaries.is_writing:
                self._wait_a_tick()

    def _write_scripts_bundle(self, status: int) -> None:
        script = self._script
        if script is None or not script.needs_bundle(status, always=self._plan.options.always):
            return
        only_launched = self._below.bundles and not (script.has_trained or script.is_rank)
        was_stopped = -status in STOPS or (status > 0 and script.has_failed_child)
        if only_launched and was_stopped and script.state.unfinished is None:
            return
        # Late, since a healthy run never needs the sections, the storage or the views.
        from .postmortem import write_postmortem

        death = script.death(status, self._hang_timeout)
        script.bundles.append(write_postmortem(self._plan, script.state, death))

    def _note_scripts_end(self, status: int) -> None:
        """As a rank, it may have finished early, or been left waiting by a rank below it."""
        script = self._script
        if script is not None and script.is_rank and self._below.has_had_members:
            death = script.death(status, self._hang_timeout)
            self._below.finishers.note_end(Obituary(self._plan, script, death, "."), status)

    def _stay_for_siblings(self, status: int) -> None:
        script, always = self._script, self._plan.options.always
        if script is None or not has_finished_unrecorded(script, status, always=always):
            return
        if self._siblings.await_failure():
            from .postmortem import write_postmortem

            with silenced():
                write_postmortem(self._plan, script.state, script.death(0, None))

    def _close(self, status: int) -> None:
        if self._is_rerun:
            return
        if not self._below.bundles:
            if status > 0 and self._script is None and not self._below.has_had_members:
                say(f"artifacts: the command ended with status {status}; {_NOBODY_WAS_WATCHED}")
            return
        from .closing import closing_notice

        notice = closing_notice(
            [*self._below.bundles, *(self._script.bundles if self._script else [])]
        )
        if notice and not self._output.ends_with(notice):
            say(notice)

    def _status_without_us(self, status: int) -> int:
        """Lightning kills a script that is still there seconds after one of its ranks failed.

        One that had raised its own error by then was only there to export it.
        """
        script = self._script
        if script is None or status != -signal.SIGKILL or not script.has_failed_child:
            return status
        state = script.state
        error = state.last_error or (state.unfinished.error if state.unfinished else None)
        return 1 if error is not None and error.type != "SystemExit" else status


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
