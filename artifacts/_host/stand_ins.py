"""Puts wrappers of ours in place of other code's functions, and takes them out again."""

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from .._containment import contained
from .tracebacks import drop_own_frame

# Takes the calling frame, the result, and then the call's own arguments.
OnReturn = Callable[..., None]
_PASSES_ON = " <importlib._bootstrap>"


class StandIns:
    def __init__(self) -> None:
        # Owner, name, original and stand-in.
        self._patches: list[tuple[object, str, object, object]] = []

    def __bool__(self) -> bool:
        return bool(self._patches)

    def put(self, owner: object, name: str, wrap: Callable[[Any], object]) -> None:
        if (original := vars(owner).get(name)) is not None:
            stand_in = wrap(original)
            setattr(owner, name, stand_in)
            self._patches.append((owner, name, original, stand_in))

    def listen(self, owner: object, name: str, on_return: OnReturn) -> None:
        """Tell of each call that returns. The run never sees an error of the listener's."""

        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def listening(*args: Any, **kwargs: Any) -> Any:
                try:
                    result = original(*args, **kwargs)
                except BaseException as error:
                    drop_own_frame(error)
                    raise
                if self and not _is_compiling():
                    caller: FrameType = sys._getframe(1)
                    with suppress(RecursionError), contained():
                        on_return(caller, result, *args, **kwargs)
                return result

            listening.__code__ = unseen_by_warnings(listening.__code__)  # type: ignore[attr-defined]
            return listening

        self.put(owner, name, wrap)

    def remove(self) -> None:
        """One that somebody has wrapped or imported since stays, and passes every call on."""
        while self._patches:
            owner, name, original, stand_in = self._patches.pop()
            if vars(owner).get(name) is stand_in:
                setattr(owner, name, original)


@functools.cache
def unseen_by_warnings(code: CodeType) -> CodeType:
    """`stacklevel` skips frames of files named like this, and so counts as it does without us."""
    return code.replace(co_filename=code.co_filename + _PASSES_ON)


def passes_call_on(frame: FrameType) -> bool:
    return frame.f_code.co_filename.endswith(_PASSES_ON)


def _is_compiling() -> bool:
    """Dynamo would trace the listener along with the user's code."""
    is_compiling = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)
    return bool(is_compiling())
