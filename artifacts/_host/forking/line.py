"""The line between a parent and its forked child: pickles in both directions."""

import pickle
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..._containment import RaisedElsewhere, describe

_POLL_SECONDS = 0.1
_HEADER_BYTES = 8


class Line:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, message: object) -> None:
        data = pickle.dumps(message)
        self.socket.settimeout(None)
        # Without the flag, a script that has SIGPIPE at its default would die with its child.
        self.socket.sendall(len(data).to_bytes(_HEADER_BYTES, "big") + data, socket.MSG_NOSIGNAL)

    def receive(self, while_waiting: Callable[[], None] = lambda: None) -> Any:
        """Raises ConnectionError if the other side is gone."""
        self.socket.settimeout(_POLL_SECONDS)
        size = int.from_bytes(self._read(_HEADER_BYTES, while_waiting), "big")
        return pickle.loads(self._read(size, while_waiting))

    def _read(self, size: int, while_waiting: Callable[[], None]) -> bytearray:
        data = bytearray()
        while len(data) < size:
            try:
                chunk = self.socket.recv(min(size - len(data), 2**20))
            except TimeoutError:
                while_waiting()
                continue
            if not chunk:
                raise ConnectionResetError
            data += chunk
        return data


@dataclass
class InParent:
    """Marks an argument that stays behind: the child's calls to it are made in the parent."""

    value: Any


@dataclass
class Answer:
    """What a call on the other side returned or raised."""

    value: Any = None
    error: BaseException | None = None
    frames: str = ""

    @classmethod
    def of(cls, call: Callable[[], Any], kind: type[BaseException]) -> "Answer":
        """Errors of this kind go into the answer."""
        try:
            return cls(call())
        except kind as error:
            frames = "".join(traceback.format_exception(error, chain=False))
            return cls(None, _portable(error), frames)

    def result(self) -> Any:
        if self.error is None:
            return self.value
        try:
            raise self.error from RaisedElsewhere(self.frames)
        finally:
            self.error = None  # Else its frames, and their callers', would stay in a cycle.


def _portable(error: BaseException) -> BaseException:
    with suppress(Exception):
        copy: BaseException = pickle.loads(pickle.dumps(error))
        return copy
    return RuntimeError(describe(error))
