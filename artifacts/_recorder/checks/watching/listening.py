"""Stand-ins for the functions of torch that a check asks to hear of."""

import functools
import sys
from collections.abc import Callable, Sequence
from types import FrameType, MethodType, ModuleType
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
    # Dynamo looks at all that a wrapper closes over, and can pass over plain functions.
    @never_compiled
    def starts(frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
        if not stand_ins or this_thread.nesting.is_paused or internals.is_compiling():
            return None
        # Where several checks listen to one function, each stand-in calls the next.
        while frame.f_globals is globals() and frame.f_back is not None:
            frame = frame.f_back
        call = Call(frame=frame, args=args, kwargs=kwargs, grad_enabled=is_grad_enabled())
        tell(before, call)
        return call

    @never_compiled
    def returned(call: Call, result: Any) -> None:
        call.result = result
        tell(after, call)

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        if isinstance(original, MethodType):  # As `random.seed`, which must be pickled as before.
            return MethodType(wrap(original.__func__), original.__self__)

        @passes_through
        @functools.wraps(original)
        def listening(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return original(*args, **kwargs)
            call = starts(sys._getframe(1), args, kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                drop_own_frame(error)
                raise
            if call is not None:
                returned(call, result)
            return result

        if isinstance(owner, ModuleType):  # Pickle finds a function by these names.
            listening.__module__, listening.__qualname__ = owner.__name__, name
        # TorchScript would look up the original's names in this module.
        listening.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
        return listening

    stand_ins.put(owner, name, wrap)


def passes_through(wrapper: Function) -> Function:
    """Warnings do not count it as a level, and Dynamo does not compile it as a frame."""
    wrapper.__code__ = unseen_by_warnings(wrapper.__code__)
    internals.hide_from_dynamo(wrapper.__code__, callees_too=False)
    return wrapper


def never_compiled(function: Function) -> Function:
    """For what a wrapper calls, which may be in the eager stretch of a compiled function."""
    internals.hide_from_dynamo(function.__code__, callees_too=True)
    return function


never_compiled(tell)
