"""Passes one stream of the script's on to a terminal, a pipe or a socket."""

from __future__ import annotations

import errno
import fcntl
import os
import select
import termios
import threading
from contextlib import suppress

from ..._process.output import Tail

_CHUNK_BYTES = 2**16
_WINDOW_SIZE_BYTES = 8
# What a pipe can hold at most: more than this comes from a process that outlived the script.
_LEFTOVER_BYTES = 2**20
# After any other error, such as a full disk, a later write may succeed.
_READER_IS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.ENOTCONN, errno.EBADF)


class RelayedStream:
    """A pipe to one of our descriptors, or a pseudo-terminal if that is a terminal."""

    def __init__(self, target: int, tail: Tail, lock: threading.Lock) -> None:
        self._target, self._tail, self._lock = target, tail, lock
        self._is_terminal = os.isatty(target)
        self._source, self.sink = os.openpty() if self._is_terminal else os.pipe()
        self._is_open = True
        self.bytes_read = 0
        self.is_writing = False
        # Whether we close our descriptor when the script closes its own.
        self.passes_on_the_end = False
        if self._is_terminal:
            modes = termios.tcgetattr(self.sink)
            modes[1] &= ~termios.OPOST  # The real terminal turns \n into \r\n.
            termios.tcsetattr(self.sink, termios.TCSANOW, modes)
            self.copy_window_size()

    def copy_window_size(self) -> bool:
        """Returns whether it has changed."""
        if self._is_terminal and self._is_open:
            with suppress(OSError):
                size, earlier = (
                    fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(_WINDOW_SIZE_BYTES))
                    for terminal in (self._target, self._source)
                )
                fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)
                return size != earlier
        return False

    def pump(self, stop: int) -> None:
        while self._is_open and self._wait_for_output(stop):
            self._pass_chunk()
        limit = self.bytes_read + _LEFTOVER_BYTES
        while self.has_unread() and self.bytes_read < limit:
            self._pass_chunk()

    def has_unread(self) -> bool:
        with self._lock:
            return self._is_open and bool(select.select([self._source], [], [], 0)[0])

    def _wait_for_output(self, stop: int) -> bool:
        """Closes the stream as soon as our reader goes, so that the script's next write fails."""
        if self._is_terminal:  # macOS cannot poll one.
            return stop not in select.select([self._source, stop], [], [])[0]
        events = select.poll()
        events.register(self._source, select.POLLIN)
        events.register(stop, select.POLLIN)
        events.register(self._target, select.POLLERR)
        ready = dict(events.poll())
        if self._target in ready and self._source not in ready:
            self._close()
        return self._is_open and stop not in ready

    def _pass_chunk(self) -> None:
        chunk = b""
        # An error is a pseudo-terminal's way to say EOF.
        with self._lock, suppress(OSError):
            chunk = os.read(self._source, _CHUNK_BYTES)
            self._tail.add(chunk)
            self.bytes_read += len(chunk)
        if not chunk or not self._write(chunk):
            self._close()
        if not chunk and self.passes_on_the_end and not self._is_terminal:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._target)

    def _write(self, chunk: bytes) -> bool:
        """Returns whether there is still anybody to write to."""
        self.is_writing = True
        try:
            rest = memoryview(chunk)
            while rest:
                try:
                    rest = rest[os.write(self._target, rest) :]
                except BlockingIOError:
                    select.select([], [self._target], [])
        except OSError as error:
            has_hung_up = self._is_terminal and error.errno == errno.EIO
            return not has_hung_up and error.errno not in _READER_IS_GONE
        finally:
            self.is_writing = False
        return True

    def _close(self) -> None:
        """This gives the script its BrokenPipeError."""
        with self._lock:
            self._is_open = False
            os.close(self._source)

    def hand_over(self) -> None:
        """A process that the script left running on purpose keeps its output when we exit."""
        if self._is_open:
            streams = [
                (os.POSIX_SPAWN_DUP2, self._source, 0),
                (os.POSIX_SPAWN_DUP2, self._target, 1),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ]
            with suppress(OSError):
                os.posix_spawnp("cat", ["cat"], os.environ, file_actions=streams, setsigmask=[])
