"""How a watched process reaches the supervisor: one connection for each question."""

from __future__ import annotations

import json
import os
import socket
import struct
import sys
from typing import Any, Literal

Question = Literal["join", "has_failed_child", "has_exported_child", "is_another_exporting"]

_PATIENCE_SECONDS = 10.0
MOST_BYTES = 2**16
_MOST_DESCRIPTORS = 8


def socket_address(address: str) -> str:
    """Linux has names outside the file system, which leave nothing behind after a SIGKILL."""
    return address if os.path.isabs(address) else "\0" + address


def is_same_user(connection: socket.socket) -> bool:
    """Anybody can use such a name. Elsewhere, the socket's folder keeps others out."""
    if sys.platform != "linux":
        return True
    credentials = struct.Struct("iII")
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    return bool(credentials.unpack(packed)[1] == os.geteuid())


def ask(address: str | None, question: Question, **details: object) -> tuple[Any, list[int]]:
    """The answer and its descriptors. None if the supervisor is gone, or on another machine."""
    if address is None:
        return None, []
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE_SECONDS)
            connection.connect(socket_address(address))
            if not is_same_user(connection):
                return None, []
            request = json.dumps({"question": question, "pid": os.getpid(), **details})
            connection.sendall(request.encode(), getattr(socket, "MSG_NOSIGNAL", 0))
            answer, descriptors, _, _ = socket.recv_fds(connection, MOST_BYTES, _MOST_DESCRIPTORS)
            return json.loads(answer), descriptors
    except (OSError, ValueError):
        return None, []
