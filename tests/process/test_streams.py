"""The script's stdout and stderr under `artifacts run`, and what the bundle gets of them."""

import os
import resource
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import write
from support.runs import PATIENCE, only_bundle, supervised

from artifacts._launcher.supervisor.followed_file import FollowedFile
from artifacts._launcher.supervisor.relayed_stream import RelayedStream
from artifacts._process.discarded_output import DiscardedOutput
from artifacts._process.output import HELD_BYTES, Tail

PROBE = """
    import fcntl, os, stat, sys
    seen = [sys.stdout is None]
    for call in (
        "os.write(1, b'one\\\\n')", "os.write(2, b'two\\\\n')", "print('three', flush=True)",
        "os.fsync(1)", "stat.S_IFMT(os.fstat(1).st_mode)", "os.fstat(1).st_size",
        "sys.stdout.tell()", "fcntl.fcntl(1, fcntl.F_GETFL)", "os.path.sameopenfile(1, 2)",
        "os.lseek(1, 2, os.SEEK_SET)", "os.ftruncate(1, 5)", "os.write(1, b'x' * 5000)",
        "os.write(1, b'x')",
    ):
        try:
            seen.append(eval(call))
        except (OSError, AttributeError) as error:
            seen.append(repr(error))
    open("seen.txt", "w").write(repr(seen))
    os._exit(0)
"""


def run_in_shell(redirections, *arguments, **options):
    command = ["sh", "-c", f'exec "$@" {redirections}', "sh", sys.executable, *arguments]
    return subprocess.run(command, timeout=PATIENCE, **options).returncode


@pytest.mark.parametrize(
    "redirections",
    [">log 2>&1", ">>log 2>>log", ">/dev/null 2>log", ">/dev/full 2>&1", ">&- 2>log"],
)
def test_a_redirected_stream_acts_as_under_python(redirections):
    if "/dev/full" in redirections and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))\n    "
    write("train.py", PROBE.replace("seen = ", limit + "seen = "))
    results = []
    for launcher in ([], ["-m", "artifacts", "run"]):
        write("log", "earlier\n")
        assert run_in_shell(redirections, *launcher, "train.py") == 0
        results.append((Path("seen.txt").read_text(), Path("log").read_bytes()))
    assert results[1] == results[0]


@pytest.mark.parametrize(
    ("redirections", "kept"),
    [(">>log 2>&1", "native\nepoch 3\n"), (">/dev/null 2>/dev/null", "epoch 3\n")],
)
def test_the_bundle_of_a_killed_script_has_its_output_and_no_earlier_runs(redirections, kept):
    write("log", "an earlier run\n")
    write(
        "train.py",
        "import os\nos.write(2, b'native\\n')\nprint('epoch 3', flush=True)\nos._exit(2)",
    )
    assert run_in_shell(redirections, "-m", "artifacts", "run", "train.py") == 2
    assert only_bundle().read_text("output.log") == kept


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has written")
def test_what_others_write_to_the_log_hides_no_hang():
    write("train.py", "import time\nprint('waiting', flush=True)\ntime.sleep(600)")
    with (
        open("log", "wb", buffering=0) as log,
        supervised("--hang-timeout", "1", "train.py", stdout=log, stderr=log) as process,
    ):
        for _ in range(PATIENCE * 10):
            try:
                process.wait(0.1)
                break
            except subprocess.TimeoutExpired:
                log.write(b"GPU 0: 0%\n")
    assert only_bundle().data("failure")["kind"] == "hang"
    assert "waiting\n" in only_bundle().read_text("output.log")
    assert "no progress" not in only_bundle().read_text("output.log")


@pytest.mark.parametrize("mode", ["ab", "r+b"])
def test_a_file_is_followed_through_being_emptied(mode):
    write("log", "earlier\n")
    tail = Tail()
    with open("log", mode, buffering=0) as log:
        log.seek(0, os.SEEK_END)
        followed = FollowedFile.open(log.fileno(), tail)
        for text in (b"the first and longest\n", b"second\n", b"third\n"):
            log.write(text)
            followed.catch_up()
            log.truncate(0), log.seek(0)
    assert tail.read() == (b"the first and longest\nsecond\nthird\n", False)


def test_a_stream_that_is_passed_on_outlasts_a_failed_write():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    stop, stopper = os.pipe()
    with open("log", "wb", buffering=0) as log:
        stream = RelayedStream(log.fileno(), Tail(), threading.Lock())
        os.close(stopper)
        for room, text in [(0, b"lost\n"), (limits[0], b"later\n")]:
            os.write(stream.sink, text)
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            try:
                stream.pump(stop)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    os.close(stop), os.close(stream.sink)
    assert Path("log").read_bytes() == b"later\n"


def test_a_reader_hears_at_once_that_the_script_has_closed_stdout():
    write("train.py", "import os, sys\nos.write(1, b'port 80')\nos.close(1)\nsys.stdin.read()")
    with supervised("train.py", stdin=subprocess.PIPE) as process:
        assert process.stdout.read() == "port 80"
        assert process.poll() is None


def test_discarded_output_keeps_its_end():
    ring, written = DiscardedOutput.create(), b""
    for size in (10, HELD_BYTES - 15, 20, 3 * HELD_BYTES, 7):
        chunk = os.urandom(size)
        ring.add(chunk)
        assert ring.since(len(written)) == (chunk[-HELD_BYTES:], len(written) + size)
        written += chunk
    assert ring.since(0)[0] == written[-HELD_BYTES:]
