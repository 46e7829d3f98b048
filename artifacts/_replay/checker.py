"""Runs replay scripts in a fresh process, with limits on time and memory. Needs no torch."""

import json
import math
import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from .._containment import Unavailable
from .._host.fresh_python import python_command, python_variables
from .._host.scratch import ScratchFolder
from .._records.error_signature import ErrorSignature
from .._values.text import format_size
from . import runner
from .outcomes import Outcome

# These would make the child join the run, write the run's logs, or wait for a keyboard.
_NOT_INHERITED = re.compile(
    r"""(ARTIFACTS|TORCHELASTIC|MASTER|COVERAGE|COV_CORE|PYTEST|TORCH_LOGS)(_\w+)?
    | (GROUP_|LOCAL_|NODE_|ROLE_)?(RANK|WORLD_SIZE) | TORCH_(TRACE|COMPILE_DEBUG)
    | TORCH(DYNAMO|_COMPILE)_DISABLE | TORCH_SHOW_CPP_STACKTRACES
    | PYTHON(INSPECT|STARTUP|WARNINGS|BREAKPOINT)""",
    re.VERBOSE,
)
_POLL_SECONDS = 0.005
_MEMORY_SHARE = 0.75
_GRACE_SECONDS = 5


class Checker:
    """`is_private`: for an export, which shows no output and leaves the GPUs to the run."""

    def __init__(self, *, is_private: bool = True) -> None:
        self.memory = psutil.virtual_memory().available
        self.owner = os.getpid()
        self._is_private = is_private
        self._process: subprocess.Popen[bytes] | None = None
        self._requests = 0
        try:
            self._scratch = ScratchFolder("check")
        except OSError as error:
            raise _no_folder(error) from None

    @property
    def folder(self) -> Path:
        """It is made at its first use, so most of an export goes by without one."""
        try:
            return self._scratch.create()
        except OSError as error:
            raise _no_folder(error) from None

    def __enter__(self) -> "Checker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            output = subprocess.DEVNULL if self._is_private else None
            try:
                self._process = subprocess.Popen(
                    python_command(runner.__file__),
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    bufsize=0,
                    env=self._variables(),
                    cwd=os.path.abspath(os.sep),
                    pass_fds=self._scratch.descriptors,
                    # Ctrl-C and a launcher's SIGTERM are meant for the run.
                    start_new_session=self._is_private,
                )
            except OSError as error:
                raise Unavailable(f"Python cannot be started: {error.strerror}") from None
        return self._process

    def run(self, script: Path, seconds: float = math.inf) -> Outcome:
        """Raises Unavailable if the script could not be seen to its end."""
        if seconds <= 0:
            raise Unavailable("the time budget ran out before the check")
        self._requests += 1
        answer = self.folder / f"{self._requests}.json"
        request = {
            "script": os.path.abspath(script),
            "answer": str(answer),
            "seconds": math.ceil(seconds) + _GRACE_SECONDS if seconds < 2**30 else 0,
            "compiles": b"@torch.compile(" in script.read_bytes(),
        }
        process = self.start()
        assert process.stdin is not None
        try:
            with suppress(OSError):  # If it has died, the wait says so.
                process.stdin.write(json.dumps(request).encode() + b"\n")
            self._wait(process, answer, time.monotonic() + seconds)
        finally:
            if not runner.CAN_FORK or not answer.exists():
                self._stop()
        found = json.loads(answer.read_text())
        if "died" in found:
            raise Unavailable(f"the script's process died with status {found['died']}")
        failure = ErrorSignature.of(found["type"], found["message"]) if found else None
        return Outcome(failure, found.get("line"))

    def close(self) -> None:
        self._stop()
        self._scratch.close()

    def _wait(self, process: subprocess.Popen[bytes], answer: Path, deadline: float) -> None:
        limit, polls = int(self.memory * _MEMORY_SHARE), 0
        while not answer.exists():
            if process.poll() is not None and not answer.exists():
                raise Unavailable(
                    f"a fresh Python ended with status {process.returncode}; can it import torch?"
                )
            if time.monotonic() > deadline:
                raise Unavailable("the check did not finish within the time budget")
            polls += 1
            if polls % 8 == 0 and _largest_size(process) > limit:
                raise Unavailable(f"the check needs over {format_size(limit)} of memory")
            time.sleep(_POLL_SECONDS)

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        for relative in _family(process) if process.poll() is None else ():
            with suppress(psutil.Error):
                relative.kill()
        with process:
            process.kill()

    def _variables(self) -> dict[str, str]:
        variables = {k: v for k, v in python_variables().items() if not _NOT_INHERITED.fullmatch(k)}
        if self._is_private:
            variables["CUDA_VISIBLE_DEVICES"] = ""
        return variables


def _no_folder(error: OSError) -> Unavailable:
    return Unavailable(f"no folder can be made for the check: {error.strerror}")


def _family(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    try:
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.Error:
        return []


def _largest_size(process: subprocess.Popen[bytes]) -> int:
    largest = 0
    for relative in _family(process):
        with suppress(psutil.Error):
            largest = max(largest, relative.memory_info().rss)
    return largest


_prefetched: list[Checker] = []


def prefetch() -> None:
    """Have the child import torch now, beside the other sections of an export."""
    with suppress(Unavailable):
        _prefetched.append(take())
        _prefetched[-1].start()


def take() -> Checker:
    while _prefetched:
        checker = _prefetched.pop()
        if checker.owner == os.getpid():
            return checker
    return Checker()


def discard() -> None:
    """Stop a child that was started early and then not needed."""
    if _prefetched:
        take().close()
