"""Where the user's code runs again during one export, and whether it still may."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .._containment import Unavailable


@dataclass
class Conditions:
    # False once nothing will read the state that the user's code leaves in this process.
    run_may_go_on: bool = True
    # Why no forward may run. After `exclusion`, no model may even be borrowed.
    refusal: str | None = None
    exclusion: str | None = None

    def require_leave(self) -> None:
        if self.refusal is not None:
            raise Unavailable(self.refusal)

    def note_outside_act(self, act: str) -> None:
        reason = f"the step acts outside the process ({act}), so it runs only once more"
        self.refusal = self.refusal or reason


_current: ContextVar[Conditions | None] = ContextVar("conditions", default=None)


def current() -> Conditions:
    return _current.get() or Conditions()


@contextmanager
def applying(conditions: Conditions) -> Iterator[None]:
    token = _current.set(conditions)
    try:
        yield
    finally:
        _current.reset(token)
