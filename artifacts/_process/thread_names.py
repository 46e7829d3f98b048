"""Threads' names, in memory that the supervisor shares: faulthandler gives only their numbers."""

import functools
import itertools
import os
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_NAME_BYTES = 247
# A thread's number and its name. The system gives a dead thread's number to a new one.
_ENTRY = struct.Struct(f"Q{_NAME_BYTES + 1}p")
_MOST_THREADS = 512
SIZE = _MOST_THREADS * _ENTRY.size


class ThreadNames:
    def __init__(self, memory: memoryview) -> None:
        self._memory = memory
        self._process = os.getpid()
        self._slots: dict[int, int] = {}
        self._free_slots = itertools.count()

    def read(self) -> dict[int, str]:
        entries = _ENTRY.iter_unpack(self._memory)
        return {number: name.decode(errors="replace") for number, name in entries if name}

    def follow(self) -> None:
        """Note the threads that are running, and each that starts or is renamed from now on."""
        for thread in threading.enumerate():
            self._note(thread)
        owner: Any = threading.Thread
        # A new thread calls this before its work, and has left it by then. `start` may still be
        # waiting when the thread crashes.
        if hasattr(owner, "_set_ident"):
            owner._set_ident = self._noting(owner._set_ident)
        owner.name = owner.name.setter(self._noting(owner.name.fset, only_if_alive=True))

    def _noting(
        self, method: Callable[..., None], *, only_if_alive: bool = False
    ) -> Callable[..., None]:
        @functools.wraps(method)
        def noting(thread: threading.Thread, *args: Any) -> None:
            method(thread, *args)
            if not only_if_alive or thread in threading.enumerate():
                self._note(thread)

        return noting

    def _note(self, thread: threading.Thread) -> None:
        # A forked child shares the memory. A subclass's `name` is the script's code, and may fail.
        number, name = vars(thread).get("_ident"), vars(thread).get("_name")
        if os.getpid() != self._process or number is None or type(name) is not str:
            return
        if number not in self._slots:
            self._slots[number] = next(self._free_slots)
        encoded = name.encode(errors="replace")
        # Not cut short, or half a secret would escape its pattern.
        whole = encoded if len(encoded) <= _NAME_BYTES else b""
        with suppress(struct.error):  # There are too many threads.
            _ENTRY.pack_into(self._memory, self._slots[number] * _ENTRY.size, number, whole)
