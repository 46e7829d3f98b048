"""A forked child that makes calls on request, and is killed afterwards."""

from __future__ import annotations

import gc
import os
import random
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

import psutil

from ..._containment import Unavailable, describe, fault_listeners, keep_fault, take_faults
from .. import cutoff
from ..muting import output_muted, warnings_ignored
from . import inheritance, moment, own_fork
from .line import Answer, InParent, Line
from .moment import NotForked

# A child that gets no CPU time for this long waits for something that the fork left behind.
STALL_SECONDS = 5.0

Subject = TypeVar("Subject")
T = TypeVar("T")


class ChildLost(Unavailable):
    """The child died or had to be killed."""


@dataclass
class _Request:
    position: int
    action: Callable[..., Any]
    arguments: tuple[Any, ...]


_to_parent: Line | None = None


class ForkedChild(Generic[Subject]):
    """`subject` reaches the child through the fork. All else is pickled."""

    def __init__(self, subject: Subject) -> None:
        self.has_threads = moment.retire_openmp_pools()
        self.loss: str | None = None
        self._pid, self._line = _fork(subject)

    def __enter__(self) -> ForkedChild[Subject]:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, function: Callable[..., T], *arguments: Any, seconds: float) -> T:
        """Returns or raises as `function(subject, *arguments)` does there."""
        if self.loss is not None:
            raise ChildLost(self.loss)
        try:
            answer = self._converse(function, arguments, _Watch(self._pid, seconds))
        except BaseException as error:
            self.loss = str(error) if isinstance(error, Unavailable) else "the export was stopped"
            self.close()
            raise
        result: T = answer.result()
        return result

    def _converse(self, function: object, arguments: tuple[Any, ...], watch: _Watch) -> Answer:
        sent = [
            _Proxy(position, argument.value) if isinstance(argument, InParent) else argument
            for position, argument in enumerate(arguments)
        ]
        try:
            self._line.send((function, sent))
            while not isinstance(message := self._line.receive(watch.check), Answer):
                if isinstance(message, _Request):
                    began = time.monotonic()
                    self._line.send(_serve(message, arguments[message.position].value))
                    watch.deadline += time.monotonic() - began
                elif message is not None:
                    keep_fault(message)
                watch.saw_life()
        except ConnectionError:
            raise ChildLost(_ending(self._pid, wait=True)) from None
        return message

    def close(self) -> None:
        pid, self._pid = self._pid, 0
        self._line.socket.close()
        # An error says that the script has reaped it, and then the number may be another's.
        with suppress(ChildProcessError):
            if pid:
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                for kill in (os.kill, os.killpg):
                    with suppress(OSError):
                        kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _serve(request: _Request, target: object) -> Answer:
    return Answer.of(lambda: request.action(target, *request.arguments), Exception)


class _Watch:
    def __init__(self, pid: int, seconds: float) -> None:
        self._pid = pid
        self._work_done = 0.0
        self._last_life = time.monotonic()
        self.deadline = time.monotonic() + seconds

    def saw_life(self) -> None:
        self._last_life = time.monotonic()
        if self._last_life > self.deadline:
            raise ChildLost("the forked child did not finish within the time budget")

    def check(self) -> None:
        cutoff.check()
        if ending := _ending(self._pid, wait=False):
            raise ChildLost(ending)
        if _to_parent is not None:
            _to_parent.send(None)  # We are a child too, and not stalled.
        if self._is_working() or time.monotonic() > self.deadline:
            self.saw_life()
        elif time.monotonic() - self._last_life > STALL_SECONDS:
            raise ChildLost(
                f"the forked child was idle for {STALL_SECONDS:g} s; "
                "the step may need a lock, a thread or a connection that a fork does not copy"
            )

    def _is_working(self) -> bool:
        with suppress(psutil.Error):
            child = psutil.Process(self._pid)
            before, self._work_done = self._work_done, sum(child.cpu_times()[:4])
            return self._work_done != before or child.status() != psutil.STATUS_SLEEPING
        return True


def _ending(pid: int, *, wait: bool) -> str:
    """How the child ended; empty while it lives. It is not reaped, so that its number stays."""
    deadline = time.monotonic() + wait
    with suppress(ChildProcessError):
        while (end := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)) is None:
            if time.monotonic() >= deadline:
                return "the forked child closed its line to the export" if wait else ""
            time.sleep(0.01)
        if end.si_code == os.CLD_EXITED:
            return f"the forked child exited with status {end.si_status}"
        return f"the forked child was ended by a signal ({signal.strsignal(end.si_status)})"
    return "the forked child died"


def _fork(subject: object) -> tuple[int, Line]:
    parent, draws = os.getpid(), random.getstate()
    try:
        ours, theirs = socket.socketpair()
    except OSError as error:
        raise NotForked(f"the fork failed ({describe(error)})") from None
    # They stay blocked in the child, where none of the script's handlers may run.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        with warnings_ignored(), own_fork.making(), moment.others_at_rest():
            pid = os.fork()
        if pid == 0:
            _live(subject, Line(theirs), parent, draws)
    except BaseException as error:
        if os.getpid() != parent:
            os._exit(1)
        ours.close()
        # An audit hook may refuse, and so does an interpreter that is shutting down.
        if isinstance(error, (OSError, RuntimeError)):
            raise NotForked(f"the fork failed ({describe(error)})") from None
        raise
    finally:
        theirs.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid, Line(ours)


def _live(subject: object, line: Line, parent: int, draws: tuple[Any, ...]) -> NoReturn:
    global _to_parent
    try:
        gc.disable()  # The parent's garbage has finalizers that only the parent may run.
        _to_parent = line
        inheritance.leave_parent(parent)
        inheritance.return_large_blocks()
        own_fork.enter_child(sink=inheritance.unshare(keep=line.socket.fileno()))
        random.setstate(draws)  # Python seeds it anew in a child.
        take_faults()
        fault_listeners[:] = [line.send]
        with output_muted():
            while True:
                _answer(line, subject, *line.receive())
    finally:
        os._exit(1)


def _answer(line: Line, subject: object, work: Callable[..., Any], arguments: list[Any]) -> None:
    # The sending is inside, since a result that cannot be pickled is an error to report too.
    failure = Answer.of(lambda: line.send(Answer(work(subject, *arguments))), BaseException)
    if failure.error is not None:
        line.send(failure)


class _Proxy:
    """The child's handle on an object in the parent."""

    def __init__(self, position: int, value: object) -> None:
        methods = {name for name in dir(type(value)) if callable(getattr(type(value), name, None))}
        vars(self).update(_position=position, _methods=methods)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # As unpickling asks for.
            raise AttributeError(name)
        if name in self._methods:
            return lambda *args, **kwargs: self._ask(_call_method, name, args, kwargs)
        return self._ask(getattr, name)

    def __setattr__(self, name: str, value: object) -> None:
        self._ask(setattr, name, value)

    def _ask(self, action: Callable[..., Any], *arguments: Any) -> Any:
        assert _to_parent is not None
        _to_parent.send(_Request(self._position, action, arguments))
        return _to_parent.receive().result()


def _call_method(target: object, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return getattr(target, name)(*args, **kwargs)
