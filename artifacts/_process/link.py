"""The script's end of the line to its supervisor. Without a supervisor, nothing here acts."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, NoReturn

from .._containment import Fault, Unavailable, contained, fault_listeners
from .._host.imports import when_imported
from .._host.stand_ins import StandIns
from .._own_imports.scope import own_imports
from .._torch.process_group import seat_in_process_group
from . import output
from .channel import Channel
from .discarded_output import DiscardedOutput
from .heartbeat import Heartbeat
from .messages import (
    CheckFound,
    ExportEnded,
    FaultNoted,
    Message,
    OutputReply,
    OutputRequest,
    Ready,
)
from .standard_streams import fill_closed_streams

if TYPE_CHECKING:
    from .._recorder.history import Row
    from .._recorder.recorder import Recorder
    from .collective_log import CollectiveLog

# Asks for every thread's stack. Scripts have no use for it, and by default it does nothing.
DUMP_SIGNAL: int | None = getattr(signal, "SIGURG", None)

# Tells of the process, given whether its training has begun.
Describe = Callable[[bool], Iterable[Message]]


class _ImportCounter:
    """Finds nothing. Slow imports, such as torch's, are then not taken for a hang."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat

    def find_spec(self, *_request: object) -> None:
        self._heartbeat.count_modules(len(sys.modules))


class _Link:
    def __init__(
        self, recorder: Recorder, describe: Describe, heartbeat: int, stacks: int, channel: int
    ) -> None:
        self._recorder = recorder
        self.heartbeat = Heartbeat(heartbeat)
        os.close(heartbeat)
        self._stacks = stacks
        self._channel = Channel(channel)
        self._channel_inode = os.fstat(channel).st_ino
        self._lock = threading.RLock()
        self._module_count = 0
        self._describe = describe
        self._stand_ins = StandIns()
        self._undo: list[Callable[[], None]] = []
        for descriptor in (stacks, channel):
            os.set_inheritable(descriptor, False)

    def attach(self, *, may_hang: bool) -> None:
        self._recorder.counts = self.heartbeat.counts
        self._recorder.add_listener(self._on_first_beat)
        self._recorder.on_row = self._on_row
        self._recorder.on_finding = lambda finding: self.send(CheckFound(asdict(finding)))
        output.read_from(self._read_output)
        fault_listeners.append(self._on_fault)
        self.heartbeat.thread_names.follow()
        self._undo += [when_imported("torch", self._await_process_group), self._stand_ins.remove]
        if not faulthandler.is_enabled():  # Else the user wants the dump on stderr.
            faulthandler.enable(self._stacks)
        if may_hang and DUMP_SIGNAL is not None:
            faulthandler.register(DUMP_SIGNAL, self._stacks)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU):
            if signal.getsignal(number) == signal.SIG_DFL:
                faulthandler.register(number, self._stacks, chain=True)
        os._exit = _exit
        self.send(Ready())

    def detach(self) -> None:
        """For a forked child. Unregistering from faulthandler would undo the script's handlers."""
        self._recorder.remove_listener(self._on_first_beat)
        self._recorder.on_row = self._recorder.on_finding = None
        output.read_from(None)
        fault_listeners.remove(self._on_fault)
        while self._undo:
            self._undo.pop()()
        if self._is_intact():
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self._stacks, inheritable=False)
            os.close(nowhere)

    def _is_intact(self) -> bool:
        """A script may close every descriptor, and its own files then get our numbers."""
        try:
            return os.fstat(self._channel.connection.fileno()).st_ino == self._channel_inode
        except OSError:
            return False

    def send(self, message: Message) -> None:
        with self._lock, suppress(OSError):
            if self._is_intact():
                self._channel.send(message)

    def _await_process_group(self) -> None:
        if (c10d := sys.modules.get("torch.distributed.distributed_c10d")) is not None:
            self._stand_ins.listen(c10d, "_update_default_pg", self._on_default_group)

    def _on_default_group(self, *_call: object, **_named: object) -> None:
        rank, world_size = seat_in_process_group() or (0, None)
        if world_size is not None and world_size > 1:
            with own_imports():
                from . import collective_watch
            self.heartbeat.collectives.take_seat(rank, world_size)
            collective_watch.watch(self.heartbeat.collectives, self.heartbeat.counts)
            self._undo.append(collective_watch.stop)

    def _on_first_beat(self) -> None:
        self._recorder.remove_listener(self._on_first_beat)
        self.describe_process(training=True)

    def _on_fault(self, fault: Fault) -> None:
        self.send(FaultNoted(fault))

    def _on_row(self, row: Row) -> None:
        self.heartbeat.add_row(row)
        if len(sys.modules) != self._module_count:
            self.describe_process(training=True)

    def describe_process(self, *, training: bool) -> None:
        with contained():
            for message in self._describe(training):
                self.send(message)
        self._module_count = len(sys.modules)

    def note_exit(self) -> None:
        if self._is_intact():
            self.describe_process(training=False)
            faulthandler.dump_traceback(self._stacks)

    def _read_output(self) -> tuple[bytes, bool]:
        with self._lock, suppress(OSError):
            if self._is_intact():
                self._channel.send(OutputRequest())
                reply = self._channel.receive(wait=True)
                if isinstance(reply, OutputReply):
                    return reply.text.encode("latin-1"), reply.truncated
        raise Unavailable("the supervisor, which keeps the output, did not answer")


_link: _Link | None = None
_standing_process = 0
_real_exit = os._exit


def _exit(status: int) -> NoReturn:
    """Stands in for `os._exit`, to leave word of where it was called."""
    try:
        if _link is not None:
            _link.note_exit()
    finally:
        _real_exit(status)


_exit.__module__ = "os"  # So that it pickles as the real one does.


def connect(
    recorder: Recorder,
    describe: Describe,
    *,
    heartbeat: int,
    stacks: int,
    channel: int,
    discarded: int,
    standing_process: int,
    unreadable: list[int],
    watches_for_hangs: bool,
) -> None:
    """The supervisor cannot read the streams in `unreadable`, so it gets a copy in `discarded`."""
    global _link, _standing_process
    _standing_process = standing_process
    filled = fill_closed_streams()
    _link = _Link(recorder, describe, heartbeat, stacks, channel)
    if unreadable:
        streams = {1: sys.stdout, 2: sys.stderr}
        output.copy_writes([streams[number] for number in unreadable], DiscardedOutput(discarded))
    for descriptor in (discarded, *filled):
        os.close(descriptor)
    if watches_for_hangs:
        sys.meta_path.insert(0, _ImportCounter(_link.heartbeat))
    _link.attach(may_hang=watches_for_hangs)
    os.register_at_fork(after_in_child=_disconnect)


def _disconnect() -> None:
    global _link
    if _link is not None:
        _link.detach()
        _link = None


def standing_process() -> int:
    """The one pid that both the script and its supervisor can give for this run of the script."""
    return os.getpid() if _link is None else _standing_process


def collective_log() -> CollectiveLog | None:
    return None if _link is None else _link.heartbeat.collectives


def describe_process() -> None:
    if _link is not None:
        _link.describe_process(training=False)


def send(message: Message) -> None:
    if _link is not None:
        _link.send(message)


def report_export(*, failed: bool, gave_up: bool) -> None:
    if _link is not None:
        _link.send(ExportEnded(failed, gave_up, _link.heartbeat.beats))
