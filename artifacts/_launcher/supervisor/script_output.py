"""Gives the script a stdout and a stderr that act as ours do, and keeps the end of its output.

| Ours is | The script gets | We learn the output |
| --- | --- | --- |
| a regular file | the same | by reading the file |
| a device, such as /dev/null | the same | from its `sys.stdout` and `sys.stderr` |
| a terminal | a pseudo-terminal | as we pass it on |
| a pipe or a socket | a pipe | as we pass it on |
"""

from __future__ import annotations

import os
import stat
import threading
import time
from collections.abc import Collection

from ..._containment import say
from ..._process.discarded_output import DiscardedOutput
from ..._process.output import Tail
from .followed_file import FollowedFile
from .relayed_stream import RelayedStream

_SETTLE_SECONDS = 1.0


class ScriptOutput:
    """With `sees_every_write`, a device gets a pipe too, since any output counts as progress.

    Without `keeps_stdout`, our reader hears of its end as soon as the script closes it.
    """

    def __init__(
        self, closed: Collection[int], *, sees_every_write: bool, keeps_stdout: bool
    ) -> None:
        self._tail = Tail()
        self._lock = threading.Lock()
        self._files: list[FollowedFile] = []
        self._relayed: list[RelayedStream] = []
        # What the script gets in place of our descriptors.
        self.sinks: dict[int, int] = {}
        # The descriptors for which the script has to copy its writes to `discarded`.
        self.unreadable: list[int] = []
        self.discarded = DiscardedOutput.create()
        self._discarded_bytes = 0
        for target in (1, 2):
            if target in closed:
                continue
            if _is_device(target) and not sees_every_write:
                self.unreadable.append(target)
            elif target == 2 and 1 not in closed and os.path.sameopenfile(1, 2):
                self._share_stdout()
            elif file := FollowedFile.open(target, self._tail):
                self._files.append(file)
            else:
                stream = RelayedStream(target, self._tail, self._lock)
                stream.passes_on_the_end = target == 1 and not keeps_stdout
                self._relayed.append(stream)
                self.sinks[target] = stream.sink
        self._stop_reader, self._stop_writer = os.pipe()
        self._threads = [
            threading.Thread(target=stream.pump, args=[self._stop_reader], daemon=True)
            for stream in self._relayed
        ]

    def _share_stdout(self) -> None:
        if self._files:
            self._files[0].follow_too(2)
        else:  # One pipe for one destination keeps the order of the two streams.
            self.sinks[2] = self.sinks[1]

    @property
    def bytes_relayed(self) -> int:
        return sum(stream.bytes_read for stream in self._relayed)

    @property
    def bytes_in_files(self) -> int:
        """Other processes may be writing to the same files."""
        return sum(file.bytes_read for file in self._files)

    @property
    def is_held_up(self) -> bool:
        """Whether our reader, such as a pager, keeps the script waiting."""
        return any(stream.is_writing for stream in self._relayed)

    def start(self) -> None:
        for stream, thread in zip(self._relayed, self._threads, strict=True):
            os.close(stream.sink)
            thread.start()

    def copy_window_size(self) -> bool:
        """Returns whether it has changed."""
        changes = [stream.copy_window_size() for stream in self._relayed]
        return any(changes)

    def catch_up(self) -> None:
        with self._lock:
            for file in self._files:
                file.catch_up()
            chunk, count = self.discarded.since(self._discarded_bytes)
            if count - self._discarded_bytes > len(chunk):
                chunk = b"\n" + chunk  # More than the tail holds, so it notes the cut.
            self._tail.add(chunk)
            self._discarded_bytes = count

    def say(self, message: str) -> None:
        """One of our own messages, which is no part of the script's output."""
        self.catch_up()
        say(message)
        for file in self._files:
            file.skip()

    def read_tail(self) -> tuple[bytes, bool]:
        """The output's end, with what the script has written but we have not yet passed on."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while any(s.has_unread() for s in self._relayed) and time.monotonic() < deadline:
            time.sleep(0.002)
        self.catch_up()
        return self._tail.read()

    def ends_with(self, message: str) -> bool:
        """A terminal has put a carriage return before each line break."""
        tail = self._tail.read()[0].decode(errors="replace").replace("\r\n", "\n")
        return tail.rstrip("\n").endswith(message)

    def finish(self) -> None:
        self.catch_up()
        self._files.clear()
        os.close(self._stop_writer)
        for stream, thread in zip(self._relayed, self._threads, strict=True):
            thread.join()
            stream.hand_over()


def _is_device(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return (stat.S_ISCHR(mode) or stat.S_ISBLK(mode)) and not os.isatty(descriptor)
