"""Notices code that acts outside the process, which no fork and no sandbox can take back."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from .._host.forking import own_fork
from .._host.threads import imports_under_way

_WRITES = "it writes to a file"
_EVENTS_BY_ACT = {
    "it changes files": "os.chmod os.chown os.link os.mkdir os.remove os.rename os.rmdir "
    "os.symlink os.truncate os.utime sqlite3.connect",
    "it starts a program": "os.exec os.fork os.forkpty os.posix_spawn os.spawn os.system "
    "subprocess.Popen",
    "it sends a signal": "os.kill os.killpg",
    "it uses a socket": "socket.connect socket.sendmsg socket.sendto syslog.syslog",
}
_ACTS = {event: act for act, events in _EVENTS_BY_ACT.items() for event in events.split()}
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT

# By thread: whom to tell, and how many imports were under way at the start.
_watchers: dict[int, tuple[Callable[[str], None], int]] = {}


@contextmanager
def watching_for_acts(tell: Callable[[str], None]) -> Iterator[None]:
    _listen()
    thread = threading.get_ident()
    _watchers[thread] = (tell, imports_under_way(sys._getframe()))
    writes_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    written = _bytes_written()
    try:
        yield
    finally:
        _watchers.pop(thread, None)
        sys.dont_write_bytecode = writes_no_bytecode
        # Native code, such as `torch.save`, raises no audit event.
        if _bytes_written() > written:
            tell(_WRITES)


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watchers or (event != "open" and event not in _ACTS):
        return
    watcher = _watchers.get(threading.get_ident())
    if watcher is None and own_fork.is_this_process():  # Here every thread is the step's own.
        watcher = next(iter(_watchers.values()), None)
    if watcher is None or imports_under_way(sys._getframe()) > watcher[1]:
        return
    if event != "open":
        watcher[0](_ACTS[event])
    elif arguments[2] & _WRITING_FLAGS and _is_path(arguments[0]):
        watcher[0](_WRITES)


def _is_path(opened: object) -> bool:
    return not isinstance(opened, int) and opened != os.devnull


def _bytes_written() -> int:
    """Outside our child, only what reaches a disk: a GPU's driver writes to its own descriptors."""
    sink = own_fork.sink()
    with suppress(OSError, KeyError, ValueError):
        lines = Path("/proc/thread-self/io" if sink is None else "/proc/self/io").read_text()
        counts = dict(line.split(": ") for line in lines.splitlines())
        if sink is None:
            return int(counts["write_bytes"])
        return int(counts["wchar"]) - os.fstat(sink).st_size
    return 0
