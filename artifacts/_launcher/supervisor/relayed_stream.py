"""Passes the script's output on, and keeps its end."""

from __future__ import annotations

import fcntl
import os
import select
import termios
import threading
import time
from contextlib import suppress

from ..._process.output import Tail

_CHUNK_BYTES = 2**16
_WINDOW_SIZE_BYTES = 8
_SETTLE_SECONDS = 1.0
# What a pipe can hold at most: more than this comes from a process that outlived the script.
_LEFTOVER_BYTES = 2**20


class _Stream:
    """A pipe to one of our descriptors, or a pseudo-terminal if that is a terminal."""

    def __init__(self, target: int, tail: Tail, lock: threading.Lock) -> None:
        self._target, self._tail, self._lock = target, tail, lock
        self._is_terminal = os.isatty(target)
        self._source, self.sink = os.openpty() if self._is_terminal else os.pipe()
        self._is_open = True
        self.bytes_read = 0
        self.is_writing = False
        if self._is_terminal:
            modes = termios.tcgetattr(self.sink)
            modes[1] &= ~termios.OPOST  # The real terminal turns \n into \r\n.
            termios.tcsetattr(self.sink, termios.TCSANOW, modes)
            self.copy_window_size()

    def copy_window_size(self) -> None:
        if self._is_terminal and self._is_open:
            with suppress(OSError):
                size = fcntl.ioctl(self._target, termios.TIOCGWINSZ, bytes(_WINDOW_SIZE_BYTES))
                fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)

    def pump(self, stop: int) -> None:
        while self._is_open and stop not in select.select([self._source, stop], [], [])[0]:
            self._pass_chunk()
        limit = self.bytes_read + _LEFTOVER_BYTES
        while self.has_unread() and self.bytes_read < limit:
            self._pass_chunk()

    def has_unread(self) -> bool:
        with self._lock:
            return self._is_open and bool(select.select([self._source], [], [], 0)[0])

    def _pass_chunk(self) -> None:
        try:
            with self._lock:
                chunk = os.read(self._source, _CHUNK_BYTES)
                self._tail.add(chunk)
                self.bytes_read += len(chunk)
            if chunk:
                self._write(chunk)
                return
        except OSError:
            # Either a pseudo-terminal's way to say EOF, or our own reader has gone. Closing the
            # source gives the script its BrokenPipeError.
            pass
        with self._lock:
            self._is_open = False
            os.close(self._source)

    def _write(self, chunk: bytes) -> None:
        self.is_writing = True
        try:
            rest = memoryview(chunk)
            while rest:
                try:
                    rest = rest[os.write(self._target, rest) :]
                except BlockingIOError:
                    select.select([], [self._target], [])
        finally:
            self.is_writing = False

    def hand_over(self) -> None:
        """A process that the script left running on purpose keeps its output when we exit."""
        if self._is_open:
            streams = [
                (os.POSIX_SPAWN_DUP2, self._source, 0),
                (os.POSIX_SPAWN_DUP2, self._target, 1),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ]
            with suppress(OSError):
                os.posix_spawnp("cat", ["cat"], os.environ, file_actions=streams)


class Relay:
    def __init__(self) -> None:
        self._tail = Tail()
        lock = threading.Lock()
        self._stdout = _Stream(1, self._tail, lock)
        # One pipe for one destination keeps the order of the two streams.
        shared = os.path.sameopenfile(1, 2)
        self._stderr = self._stdout if shared else _Stream(2, self._tail, lock)
        self._streams = [self._stdout] if shared else [self._stdout, self._stderr]
        self._stop_reader, self._stop_writer = os.pipe()
        self._threads = [
            threading.Thread(target=stream.pump, args=[self._stop_reader], daemon=True)
            for stream in self._streams
        ]

    @property
    def sinks(self) -> tuple[int, int]:
        """The script's stdout and stderr."""
        return self._stdout.sink, self._stderr.sink

    @property
    def bytes_read(self) -> int:
        return sum(stream.bytes_read for stream in self._streams)

    @property
    def is_held_up(self) -> bool:
        """Whether our reader, such as a pager, keeps the script waiting."""
        return any(stream.is_writing for stream in self._streams)

    def start(self) -> None:
        for stream, thread in zip(self._streams, self._threads, strict=True):
            os.close(stream.sink)
            thread.start()

    def copy_window_size(self) -> None:
        for stream in self._streams:
            stream.copy_window_size()

    def read_tail(self) -> tuple[bytes, bool]:
        """The output's end, with what the script has written but we have not yet passed on."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while any(s.has_unread() for s in self._streams) and time.monotonic() < deadline:
            time.sleep(0.002)
        return self._tail.read()

    def finish(self) -> None:
        os.close(self._stop_writer)
        for stream, thread in zip(self._streams, self._threads, strict=True):
            thread.join()
            stream.hand_over()
