"""JSON lines between the script and its supervisor, over a socket pair."""

from __future__ import annotations

import socket

from .messages import Message, decode, encode

_PATIENCE_SECONDS = 10.0


class _LastingSocket(socket.socket):
    def __del__(self) -> None:
        """It is in use until the process ends, which is worth no ResourceWarning."""


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.connection = _LastingSocket(fileno=descriptor)
        self.is_closed = False
        self._unread = b""

    def send(self, message: Message) -> None:
        self.connection.settimeout(_PATIENCE_SECONDS)
        no_sigpipe = getattr(socket, "MSG_NOSIGNAL", 0)
        self.connection.sendall(encode(message) + b"\n", no_sigpipe)

    def receive(self, *, wait: bool) -> Message | None:
        self.connection.settimeout(_PATIENCE_SECONDS if wait else 0)
        while b"\n" not in self._unread:
            try:
                chunk = self.connection.recv(2**20)
            except (BlockingIOError, TimeoutError):
                return None
            except ConnectionError:
                chunk = b""
            if not chunk:
                self.is_closed = True
                return None
            self._unread += chunk
        line, _, self._unread = self._unread.partition(b"\n")
        return decode(line)
