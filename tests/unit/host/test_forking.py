"""What a forked child does stays there, and the parent outlives it however it ends."""

import mmap
import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import PATIENCE
from support.runs import eventually, is_gone

from artifacts._containment import Unavailable, contained, take_faults
from artifacts._host.forking.line import InParent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")
forking = pytest.importorskip("artifacts._host.forking.child")


def call(work, *arguments):
    return work(*arguments)


def in_child(work, *arguments, seconds=PATIENCE):
    with forking.ForkedChild(work) as child:
        return child.call(call, *arguments, seconds=seconds)


def test_the_child_keeps_its_changes_between_calls_and_the_parent_has_none():
    seen = []
    with forking.ForkedChild(seen) as child:
        child.call(list.append, 1, seconds=PATIENCE)
        assert child.call(list.copy, seconds=PATIENCE) == [1]
    assert seen == []


def test_the_child_draws_what_the_parent_would_have():
    assert in_child(random.random) == random.random()


def test_an_argument_can_stay_in_the_parent():
    def work(items):
        items.append(os.getpid())
        with pytest.raises(ValueError, match="not in list"):
            items.index("absent")
        return os.getpid()

    items = []
    assert [in_child(work, InParent(items))] == items != [os.getpid()]


def test_an_error_keeps_its_type_and_its_frames_for_the_manifest(lenient):
    def misspelt():
        raise KeyError("k")

    with contained():
        in_child(misspelt)
    (fault,) = take_faults()
    assert fault["error"] == "KeyError: 'k'"
    assert "in misspelt" in fault["traceback"]


def test_a_fault_that_the_child_contains_reaches_the_parent(lenient):
    def work():
        with contained():
            raise KeyError("k")

    in_child(work)
    assert [fault["error"] for fault in take_faults()] == ["KeyError: 'k'"]


def test_a_result_that_cannot_be_sent_is_an_error():
    with pytest.raises(TypeError, match="pickle"):
        in_child(threading.Lock)


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda: os._exit(3), "exited with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "Killed"),
        (os.abort, "Aborted"),
    ],
)
def test_a_death_is_a_reason(work, reason):
    with pytest.raises(Unavailable, match=reason):
        in_child(work)


def test_a_native_call_that_overruns_is_killed():
    before = psutil.Process().children()
    with pytest.raises(Unavailable, match="time budget"):
        in_child(lambda: 10**10**10, seconds=0.2)
    assert psutil.Process().children() == before


def test_a_lock_that_the_fork_left_locked_costs_less_than_the_budget(monkeypatch):
    monkeypatch.setattr(forking, "STALL_SECONDS", 0.3)
    lock = threading.Lock()
    with lock, pytest.raises(Unavailable, match="may need a lock"):
        in_child(lock.acquire)


def test_what_the_child_starts_ends_with_it():
    pid = in_child(lambda: os.posix_spawnp("sleep", ["sleep", "600"], os.environ))
    assert eventually(lambda: is_gone(pid))


def test_none_of_the_script_s_signal_handlers_runs_there():
    previous = signal.signal(signal.SIGUSR1, lambda *_: Path("checkpoint").touch())
    try:
        assert in_child(lambda: [signal.raise_signal(signal.SIGUSR1), time.sleep(0.01)])
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert not Path("checkpoint").exists()


@pytest.mark.parametrize("mode", ["w", "a", "w+", "a+"])
def test_an_open_log_gets_no_line_twice_and_none_of_the_child_s(mode):
    with open("log", mode) as log:
        log.write("buffered\n")
        in_child(lambda: print("child", file=log, flush=True))
    assert Path("log").read_text() == "buffered\n"


def test_the_child_s_reads_take_nothing_from_the_parent():
    Path("data").write_bytes(b"0123")
    reading, writing = os.pipe()
    os.write(writing, b"pipe")
    with open("data", "rb", 0) as data, open(reading, "rb", 0) as pipe, open(writing, "wb"):
        data.read(1)
        assert in_child(lambda: (data.read(2), pipe.read(4))) == (b"12", b"")
        assert (data.read(), pipe.read(4)) == (b"123", b"pipe")


def test_a_connection_carries_nothing_of_the_child_s():
    near, far = socket.socketpair()
    with near, far:
        in_child(lambda: near.sendall(b"child"))
        near.sendall(b"parent")
        assert far.recv(100) == b"parent"


def test_shared_memory_is_the_child_s_own():
    mapped = np.memmap("table", np.uint8, "w+", shape=4)
    unnamed, counter = mmap.mmap(-1, 4), multiprocessing.Value("i", 7)
    mapped[0] = unnamed[0] = 7

    def work():
        counter.get_lock().acquire()
        mapped[0] += 1
        unnamed[0] += 1
        counter.value += 1
        return [int(mapped[0]), unnamed[0], counter.value]

    assert in_child(work) == [8, 8, 8]
    assert counter.get_lock().acquire(block=False)
    assert [mapped[0], unnamed[0], counter.value] == [7, 7, 7]


def test_the_parent_s_garbage_is_not_finalized_there():
    def work():
        holder.clear()
        return [[] for _ in range(500_000)] and None

    holder = [[tempfile.TemporaryDirectory(dir=".")]]
    holder[0].append(holder[0])
    in_child(work)
    with holder[0][0] as name:
        assert os.path.isdir(name)
