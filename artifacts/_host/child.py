"""Runs a helper program with limits on its time and on how much of its output is read."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from .._containment import Unavailable
from . import cutoff

_MAX_ERROR_BYTES = 2**16


@dataclass(frozen=True)
class Output:
    content: bytes
    is_cut: bool
    # What the program wrote to stderr, if it failed; else None.
    error: str | None


class Child:
    """Starts at once, and works beside us until `finish`."""

    def __init__(self, label: str, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._label = label
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=variables,
                # Ours may be deleted, or hold modules that shadow the standard library.
                cwd=os.path.abspath(os.sep),
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(f"{label} cannot be started: {error.strerror}") from None

    def finish(self, seconds: float, max_bytes: int) -> Output:
        """Raises Unavailable if the program overruns `seconds`."""
        with self._process as process:
            try:
                if os.name == "posix":
                    content, complaints = self._read(seconds, max_bytes)
                else:
                    content, complaints = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                raise Unavailable(f"{self._label} took more than {seconds:g} s") from None
            finally:
                self._kill()
        is_cut = len(content) > max_bytes
        failed = process.returncode != 0 and not is_cut
        error = complaints.decode(errors="replace").strip() if failed else None
        return Output(content[:max_bytes], is_cut, error)

    def _read(self, seconds: float, max_bytes: int) -> tuple[bytes, bytes]:
        # No reader threads: an export may run at interpreter shutdown, when none can be started.
        assert self._process.stdout and self._process.stderr
        deadline = time.monotonic() + seconds
        content, complaints = bytearray(), bytearray()
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ, content)
            selector.register(self._process.stderr, selectors.EVENT_READ, complaints)
            while selector.get_map() and len(content) <= max_bytes:
                if (left := deadline - time.monotonic()) <= 0:
                    raise subprocess.TimeoutExpired(self._label, seconds)
                events = selector.select(min(left, cutoff.POLL_SECONDS))
                if not events:
                    cutoff.check()
                for ready, _ in events:
                    if not (chunk := os.read(ready.fd, 2**16)):
                        selector.unregister(ready.fileobj)
                    ready.data.extend(chunk)
                del complaints[_MAX_ERROR_BYTES:]
        if len(content) <= max_bytes:
            self._process.wait(max(deadline - time.monotonic(), 1))
        return bytes(content), bytes(complaints)

    def _kill(self) -> None:
        if self._process.poll() is None:
            with suppress(OSError):
                if hasattr(os, "killpg"):
                    os.killpg(self._process.pid, signal.SIGKILL)
                else:
                    self._process.kill()
