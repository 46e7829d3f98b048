"""Stand-ins for the functions of torch that a check asks to hear of."""

import functools
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any, TypeVar

from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from ...._host.stand_ins import StandIns, unseen_by_warnings
from ...._host.tracebacks import drop_own_frame
from ...._torch import internals
from ...switch import this_thread
from .dispatch import Handler, tell
from .events import Call

Function = TypeVar("Function", bound=Callable[..., Any])


def listen(
    stand_ins: StandIns,
    owner: object,
    name: str,
    before: Sequence[Handler],
    after: Sequence[Handler],
) -> None:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def listening(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return original(*args, **kwargs)
            call = _heard(stand_ins, sys._getframe(1), args, kwargs)
            if call is not None:
                tell(before, call)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                drop_own_frame(error)
                raise
            if call is not None:
                call.result = result
                tell(after, call)
            return result

        listening.__code__ = unseen(listening.__code__)  # type: ignore[attr-defined]
        # TorchScript would look up the original's names in this module.
        listening.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
        return listening

    stand_ins.put(owner, name, wrap)


def _heard(
    stand_ins: StandIns, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call | None:
    if not stand_ins or this_thread.nesting.is_paused or internals.is_compiling():
        return None
    # Where several checks listen to one function, each stand-in calls the next.
    while frame.f_globals is globals() and frame.f_back is not None:
        frame = frame.f_back
    return Call(frame=frame, args=args, kwargs=kwargs, grad_enabled=is_grad_enabled())


def unseen(code: CodeType) -> CodeType:
    """For a wrapper: warnings do not count it as a level, and Dynamo does not compile it."""
    code = unseen_by_warnings(code)
    internals.hide_from_dynamo(code, callees_too=False)
    return code


def passes_through(wrapper: Function) -> Function:
    wrapper.__code__ = unseen(wrapper.__code__)
    return wrapper


def never_compiled(function: Function) -> Function:
    """For what a wrapper calls, which may be in the eager stretch of a compiled function."""
    internals.hide_from_dynamo(function.__code__, callees_too=True)
    return function


never_compiled(_heard)
never_compiled(tell)
