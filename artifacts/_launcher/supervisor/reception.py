"""Where the processes below the supervisor bring their questions; see `asking`."""

from __future__ import annotations

import json
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from ..asking import MOST_BYTES, is_same_user, socket_address

_PATIENCE_SECONDS = 1.0
_BACKLOG = 512

# Takes the request, and returns the answer with its descriptors.
Answerer = Callable[[dict[str, Any]], tuple[object, Sequence[int]]]


class Reception:
    """Where a sandbox allows no such socket, there is no `address`, and nobody comes."""

    def __init__(self) -> None:
        self.address: str | None = None
        self._socket: socket.socket | None = None
        self._undo = ExitStack()
        with suppress(OSError):
            name = f"artifacts-{os.urandom(12).hex()}"
            if sys.platform != "linux":
                folder = self._undo.enter_context(tempfile.TemporaryDirectory(prefix="artifacts-"))
                name = os.path.join(folder, "socket")
            listening = self._undo.enter_context(socket.socket(socket.AF_UNIX))
            listening.bind(socket_address(name))
            listening.listen(_BACKLOG)
            listening.setblocking(False)
            self.address, self._socket = name, listening

    @property
    def descriptors(self) -> list[int]:
        return [] if self._socket is None else [self._socket.fileno()]

    def serve(self, answer: Answerer) -> None:
        """Those who are waiting. One that has left meanwhile goes without."""
        while self._socket is not None:
            try:
                connection, _ = self._socket.accept()
            except OSError:
                return
            with connection, suppress(OSError, json.JSONDecodeError):
                connection.settimeout(_PATIENCE_SECONDS)
                if is_same_user(connection):
                    reply, descriptors = answer(json.loads(connection.recv(MOST_BYTES)))
                    socket.send_fds(connection, [json.dumps(reply).encode()], descriptors)

    def close(self) -> None:
        self._socket = None
        self._undo.close()
