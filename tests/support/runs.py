"""Helpers for tests that start scripts and read the bundles that they leave."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from artifacts._storage.reader import BundleReader

from . import PATIENCE

# Stands in a script where the test is to act: it says its pid, then idles.
WAIT = "import os, time\nprint('ready', os.getpid(), flush=True)\nwhile True: time.sleep(0.02)\n"


def bundles(directory=".artifacts"):
    return [BundleReader.open(path) for path in sorted(Path(directory).glob("[0-9]*"))]


def only_bundle(directory=".artifacts"):
    found = bundles(directory)
    assert len(found) == 1, [each.path for each in found]
    return found[0]


def files_mentioning(bundle, text):
    files = (path for path in bundle.path.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def restore_signals():
    """A test runner in the background has SIGINT ignored, and its children would inherit that."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def started(*args, **options):
    """Python in a process group of its own, which is gone afterwards."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, args)]
    with subprocess.Popen(
        command, start_new_session=True, preexec_fn=restore_signals, **{**pipes, **options}
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def supervised(*args, **options):
    return started("-m", "artifacts", "run", *args, **options)


def wait_until_ready(process):
    """Returns the numbers on the script's "ready" line."""
    for line in process.stdout:
        if line.startswith("ready"):
            return [int(word) for word in line.split()[1:]]
    raise AssertionError(f"the script ended early: {process.stderr.read()}")


def eventually(condition):
    deadline = time.monotonic() + PATIENCE / 4
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
